#include "base/system_memory.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "base/virtual_memory.h"

namespace ruddle {

ReservedMemory::ReservedMemory(size_t bytes, Pages pages) : bytes_(std::max<size_t>(bytes, 1)) {
  data_ = pages::allocate(bytes_, pages == Pages::kHuge).data();
  if (data_ == nullptr)
    fail("can't reserve {} of memory; use a shorter context (-c) or a smaller batch (-ub)",
         format_bytes(bytes));
}

ReservedMemory::~ReservedMemory() { pages::unmap({data_, bytes_}); }

}  // namespace ruddle
