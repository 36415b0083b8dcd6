#include "ops/backend.h"

#include "base/error.h"

namespace ruddle {
namespace {

[[noreturn]] void refuse_page_copies() {
  fail("this device can't save or restore its cache; leave out --cache-dir");
}

}  // namespace

std::string Backend::page_layout() const { refuse_page_copies(); }

size_t Backend::page_bytes(PagePoolKind) const { refuse_page_copies(); }

void Backend::read_page(PagePoolKind, PageId, std::span<std::byte>) { refuse_page_copies(); }

void Backend::write_page(PagePoolKind, PageId, std::span<const std::byte>) { refuse_page_copies(); }

}  // namespace ruddle
