// Keeps the store's copy of a repository's files up to date.
#pragma once

#include <optional>
#include <vector>

#include "store/hub_client.h"
#include "store/hub_selection.h"

namespace ruddle {

// RUDDLE_HOME/hub/OWNER/NAME
Path repository_folder(const HubName& name);

// The first lists the files that a name stands for; the second, those of a download that hasn't ended.
Path manifest_of(const HubName& name);
Path pending_manifest_of(const HubName& name);
inline constexpr std::string_view kPendingExtension = ".pending";
bool is_manifest(const Path& path);  // Of either kind.

// Deletes the files of `old` from a repository's folder, unless a manifest there lists the same ones, as
// those of the default and of Q4_K_M may.
void remove_if_unused(const Path& repository, const Manifest& old);

// Empty unless the store's copy is whole.
std::optional<LocalCopy> stored_copy(const HubName& name);

// Downloads only what neither the store nor Hugging Face's cache has. Without the hub, falls back on those.
LocalCopy fetch_from_hub(const HubName& name, Wanted wanted);

// The hub, if fetch_from_hub would have to add a model's files to the store. Changes nothing.
std::optional<HubClient> hub_if_download_is_due(const HubName& name);

}  // namespace ruddle
