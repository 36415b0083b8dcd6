#pragma once

#include <map>
#include <string_view>

#include "backends/gpu/block_picker.h"
#include "backends/gpu/delta_nets.h"
#include "backends/gpu/device_program.h"
#include "backends/gpu/gpu.h"
#include "backends/gpu/part_projector.h"
#include "backends/gpu/projector.h"
#include "backends/gpu/router.h"
#include "backends/gpu/step_inputs.h"

namespace ruddle::gpu {

// Turns a laid-out Program and a step's shape into launches. After its constructor it loads and allocates
// nothing, so its launches can be recorded.
class ForwardPass {
 public:
  ForwardPass(Gpu& gpu, const DeviceProgram& program, const StepInputLayout& inputs);

  // These count the Program's ops. Sampling, hosted experts and the ops of the other kind of step are left
  // out.
  void launch(const StepShape& shape, int first, int end) const;
  const PartProjector& parts() const { return parts_; }
  // Writes the tokens to DeviceProgram::sampled, from `first_result` on.
  void launch_sampling(const WrittenStep& step, int first_result) const;

 private:
  struct AttentionKernels {
    Kernel* prefill;
    Kernel* decode;
    Kernel* merge;
  };

  void launch_op(EmbedArguments arguments, const StepShape& shape) const;
  void launch_op(const Projection& projection, const StepShape& shape) const;
  void launch_op(const RowOp& op, const StepShape& shape) const;
  void launch_op(RopeStoreArguments arguments, const StepShape& shape) const;
  void launch_op(const PagedAttention& attention, const StepShape& shape) const;
  void launch_op(SelectArguments arguments, const StepShape& shape) const;
  void launch_op(const RouteArguments& route, const StepShape& shape) const {
    router_.launch(route, shape.rows);
  }
  void launch_op(const Mixture& mixture, const StepShape& shape) const { parts_.launch(mixture, shape.rows); }
  void launch_op(const HeadProjection& heads, const StepShape& shape) const {
    parts_.launch(heads, shape.rows);
  }
  void launch_op(const DeltaNetArguments& arguments, const StepShape& shape) const {
    delta_nets_.launch(arguments, shape.state_runs);
  }
  void launch_op(const PickBlocksArguments& arguments, const StepShape& shape) const {
    block_picker_.launch(arguments, shape.rows);
  }
  void launch_op(const MarkBlocksArguments& arguments, const StepShape& shape) const {
    block_picker_.launch(arguments, shape.rows);
  }
  void launch_attention(AttentionArguments arguments, const StepShape::Runs& runs, bool decodes) const;

  template <class T>
  const T* input_at(size_t offset) const {
    return reinterpret_cast<const T*>(program_.step_inputs + offset);
  }

  Gpu& gpu_;
  const DeviceProgram& program_;
  const StepInputLayout& inputs_;
  Projector projector_;
  PartProjector parts_;
  Router router_;
  DeltaNets delta_nets_;
  BlockPicker block_picker_;
  Kernel* embed_;
  Kernel* select_;
  Kernel* sample_;
  std::map<std::string_view, Kernel*> row_kernels_;
  // Both by padded head size.
  std::map<int, Kernel*> rope_store_;
  std::map<int, AttentionKernels> attention_;
};

}  // namespace ruddle::gpu
