#include "ops/backend.h"

#include "base/error.h"

namespace ruddle {
namespace {

[[noreturn]] void refuse_page_copies() {
  fail("this device can't save or restore its cache; leave out --cache-dir");
}

}  // namespace

Footprint& Footprint::operator+=(const Footprint& other) {
  weights_bytes += other.weights_bytes;
  cache_bytes += other.cache_bytes;
  scratch_bytes += other.scratch_bytes;
  expert_cache_bytes += other.expert_cache_bytes;
  return *this;
}

std::string Backend::page_layout() const { refuse_page_copies(); }

size_t Backend::page_bytes(PagePoolKind) const { refuse_page_copies(); }

void Backend::read_page(PagePoolKind, PageId, std::span<std::byte>) { refuse_page_copies(); }

void Backend::write_page(PagePoolKind, PageId, std::span<const std::byte>) { refuse_page_copies(); }

std::unique_ptr<Backend> Device::load_beside(ExpertHost&, const HostingPolicy&, const Program&,
                                             const StepLimits&) {
  fail("{} can't leave experts to the CPU; use a GPU, or --device cpu", info().id);
}

}  // namespace ruddle
