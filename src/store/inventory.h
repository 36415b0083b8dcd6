// The models on this machine: those of Ruddle's store, Hugging Face's cache and Ollama's store.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

struct ListedModel {
  std::string name;  // It works as MODEL, also offline.
  uint64_t bytes = 0;
  std::string_view source;  // "ruddle", "huggingface" or "ollama"
};

struct Inventory {
  std::vector<ListedModel> models;
  std::vector<std::string> problems;  // A line for each entry that is broken.
};

// Contacts nobody and changes nothing.
Inventory list_models();

}  // namespace ruddle
