#include "backends/gpu/weight_upload.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>

#include "backends/gpu/kernels/layouts.h"
#include "base/cpu_count.h"
#include "base/error.h"
#include "base/thread_pool.h"

namespace ruddle::gpu {
namespace {

constexpr size_t kStagingBytes = kWorkspaceBytes / 4;
constexpr int kBlockRows = kRowThreads / 8;

// Runtimes lock the pages of any other source, which crawls on a large mapping. With two buffers the host
// fills one while the card drains the other.
class Staging {
 public:
  explicit Staging(Driver& driver) : driver_(driver) {
    for (Slot& slot : slots_) slot = {driver.allocate_pinned(kStagingBytes), driver.create_event()};
  }

  void upload(void* destination, std::span<const std::byte> bytes) {
    for (size_t done = 0; done < bytes.size();) {
      if (used_ == kStagingBytes) switch_slots();
      const size_t count = std::min(bytes.size() - done, kStagingBytes - used_);
      std::byte* pinned = slots_[0].memory.get() + used_;
      copy(pinned, bytes.subspan(done, count));
      driver_.upload(static_cast<std::byte*>(destination) + done, pinned, count);
      done += count;
      used_ += round_up(count, 256);
    }
  }

 private:
  struct Slot {
    Owned<std::byte> memory;
    Owned<Event> drained;
  };

  // One thread, faulting pages in as it goes, manages a fraction of what the link carries.
  void copy(std::byte* destination, std::span<const std::byte> bytes) {
    constexpr size_t kPieceBytes = size_t{256} << 10;
    constexpr int kMostThreads = 8;
    const auto copy_piece = [&](int piece, int) {
      const size_t first = piece * kPieceBytes;
      std::memcpy(destination + first, bytes.data() + first, std::min(kPieceBytes, bytes.size() - first));
    };
    if (bytes.size() <= kPieceBytes) return copy_piece(0, 0);
    if (!threads_) threads_.emplace(std::min(default_thread_count(), kMostThreads));
    threads_->for_each(static_cast<int>(ceil_div(bytes.size(), kPieceBytes)), copy_piece);
  }

  void switch_slots() {
    driver_.mark(slots_[0].drained.get());
    std::swap(slots_[0], slots_[1]);
    driver_.wait(slots_[0].drained.get());
    used_ = 0;
  }

  Driver& driver_;
  std::array<Slot, 2> slots_;
  size_t used_ = 0;
  std::optional<ThreadPool> threads_;
};

void upload_matrix(Gpu& gpu, Staging& staging, std::byte* workspace, const WeightUpload& upload) {
  const Weight weight = upload.weight->part(upload.part, upload.parts);
  const size_t bytes_per_row = row_bytes(weight.type, weight.columns);
  if (bytes_per_row > kStagingBytes) {
    fail("tensor {} has rows of {} weights, too long for the GPU; use --device cpu", upload.weight->name,
         weight.columns);
  }
  const int batch =
      static_cast<int>(std::min<size_t>(kStagingBytes / bytes_per_row, size_t{32768} * kBlockRows));
  for (int first = 0; first < weight.rows; first += batch) {
    const int rows = std::min(batch, weight.rows - first);
    staging.upload(workspace, {weight.row(first), rows * bytes_per_row});
    launch_repack(gpu, {reinterpret_cast<const char*>(workspace), upload.matrix, rows, weight.columns,
                        upload.first_row + first, upload.gated_side});
  }
}

}  // namespace

void launch_repack(Gpu& gpu, const RepackArguments& arguments, int matrices) {
  const Grid grid = {arguments.matrix.units, ceil_div(arguments.rows, kBlockRows), matrices};
  gpu.driver().launch({gpu.kernel("repack", "repack"), grid, kRowThreads}, &arguments);
}

void upload_weights(Gpu& gpu, const DeviceProgram& program) {
  Staging staging(gpu.driver());
  for (const SmallUpload& upload : program.small_uploads) staging.upload(upload.destination, upload.bytes());
  for (const WeightUpload& upload : program.weight_uploads)
    upload_matrix(gpu, staging, program.workspace, upload);
  gpu.driver().wait_for_all();
}

}  // namespace ruddle::gpu
