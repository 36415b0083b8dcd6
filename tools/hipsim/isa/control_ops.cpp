// Branches, barriers, waits and cache control.

#include <algorithm>

#include "isa/operation.h"
#include "machine/fault.h"
#include "machine/kernel.h"

namespace ruddle::hipsim {
namespace {

using Decoder = OperationPtr (*)(Assembly&);

void jump(Wave& wave, Step* target) {
  if (wave.branches_left-- == 0) {
    fault(Status::kLaunchTimeOut, "the wave seems to loop for ever (HIPSIM_BRANCH_LIMIT raises the limit)");
  }
  wave.next = target;
}

template <bool (*kTaken)(const Wave&)>
OperationPtr branch_if(Assembly& assembly) {
  struct Branch final : Operation {
    explicit Branch(u64 target_address) : address(target_address) {}
    void run(Wave& wave) const override {
      if (!kTaken(wave)) return;
      if (!target) target = wave.kernel->step_at(address);
      jump(wave, target);
    }
    u64 address;
    mutable Step* target = nullptr;
  };
  const i64 words = static_cast<i16>(assembly.operand(0).integer);
  return std::make_unique<Branch>(assembly.site.next_address + words * 4);
}

OperationPtr no_effect(Assembly& assembly) {
  assembly.ignore_modifiers();
  return make_operation([](Wave&) {});
}

// Accesses complete at once, so a wait only feeds the count of loads in flight and the race check.
OperationPtr wait_for(std::optional<i64> loads_left, bool all_stores) {
  return make_operation([loads = static_cast<int>(loads_left.value_or(INT32_MAX)), all_stores](Wave& wave) {
    wave.loads_in_flight = std::min(wave.loads_in_flight, loads);
    if (all_stores && wave.stores.open_batch) wave.global->wait_for_stores(wave.stores);
  });
}

OperationPtr invalidate_if(bool device_wide) {
  return make_operation([device_wide](Wave& wave) {
    if (device_wide) wave.global->invalidate_caches();
  });
}

bool take_device_scope(Assembly& assembly) {
  assembly.take("sc0");
  const auto scope = assembly.take("scope");
  return assembly.take_flag("sc1") || scope == "SCOPE_DEV" || scope == "SCOPE_SYS";
}

void add_jumps(MnemonicTable<Decoder>& table) {
  table.add("s_branch", branch_if<+[](const Wave&) { return true; }>);
  table.add("s_cbranch_scc0", branch_if<+[](const Wave& w) { return w.scalars[kScc] == 0; }>);
  table.add("s_cbranch_scc1", branch_if<+[](const Wave& w) { return w.scalars[kScc] != 0; }>);
  table.add("s_cbranch_vccz", branch_if<+[](const Wave& w) { return w.mask(kVcc) == 0; }>);
  table.add("s_cbranch_vccnz", branch_if<+[](const Wave& w) { return w.mask(kVcc) != 0; }>);
  table.add("s_cbranch_execz", branch_if<+[](const Wave& w) { return w.exec() == 0; }>);
  table.add("s_cbranch_execnz", branch_if<+[](const Wave& w) { return w.exec() != 0; }>);
  table.add("s_getpc_b64", [](Assembly& a) {
    return make_operation(
        [to = a.scalar_destination(0), pc = a.site.next_address](Wave& w) { w.set_scalar(to, pc); });
  });
  table.add("s_setpc_b64", [](Assembly& a) {
    return make_operation([target = Uniform(a.operand(0), ValueType::kBits64)](Wave& w) {
      jump(w, w.kernel->step_at(target.read<u64>(w)));
    });
  });
  table.add("s_swappc_b64", [](Assembly& a) {
    return make_operation([link = a.scalar_destination(0), target = Uniform(a.operand(1), ValueType::kBits64),
                           pc = a.site.next_address](Wave& w) {
      jump(w, w.kernel->step_at(target.read<u64>(w)));
      w.set_scalar(link, pc);
    });
  });
  table.add("s_endpgm",
            [](Assembly&) { return make_operation([](Wave& w) { w.state = WaveState::kEnded; }); });
  table.add("s_trap s_sethalt", [](Assembly&) {
    return make_operation([](Wave&) { fault(Status::kLaunchFailure, "the kernel trapped"); });
  });
}

void add_barriers(MnemonicTable<Decoder>& table) {
  table.add("s_barrier",
            [](Assembly&) { return make_operation([](Wave& w) { w.state = WaveState::kAtBarrier; }); });
  table.add("s_barrier_signal", [](Assembly& a) {
    if (a.operand(0).integer != -1) fail("unknown barrier; only the block's own, -1, is simulated");
    return make_operation([](Wave& w) { w.signalled_barrier = true; });
  });
  table.add("s_barrier_wait", [](Assembly&) {
    return make_operation([](Wave& w) {
      if (!std::exchange(w.signalled_barrier, false)) {
        fault(Status::kLaunchTimeOut, "waits at a barrier that this wave never signalled");
      }
      w.state = WaveState::kAtBarrier;
    });
  });
}

// LLVM's AMDGPUUsage, "Memory Model", gives the sequences that make a release and an acquire.
void add_waits(MnemonicTable<Decoder>& table) {
  table.add("s_waitcnt", [](Assembly& a) {
    a.take("lgkmcnt");
    a.take("expcnt");
    const auto left = a.take_number("vmcnt");
    return wait_for(left, left == 0 && a.site.target.generation == Generation::kGfx9);
  });
  table.add("s_waitcnt_vscnt", [](Assembly& a) { return wait_for({}, a.operand(1).integer == 0); });
  table.add("s_wait_loadcnt", [](Assembly& a) { return wait_for(a.operand(0).integer, false); });
  table.add("s_wait_loadcnt_dscnt", [](Assembly& a) { return wait_for(a.operand(0).integer >> 8, false); });
  table.add("s_wait_storecnt", [](Assembly& a) { return wait_for({}, a.operand(0).integer == 0); });
  table.add("s_wait_storecnt_dscnt",
            [](Assembly& a) { return wait_for({}, a.operand(0).integer >> 8 == 0); });
  table.add("buffer_wbinvl1 buffer_wbinvl1_vol buffer_gl1_inv",
            [](Assembly&) { return invalidate_if(true); });
  table.add("buffer_inv global_inv", [](Assembly& a) { return invalidate_if(take_device_scope(a)); });
  table.add("buffer_wbl2", [](Assembly& a) {
    return make_operation([device_wide = take_device_scope(a)](Wave& w) {
      if (device_wide) w.global->write_back_l2(w.stores);
    });
  });
}

MnemonicTable<Decoder> make_table() {
  MnemonicTable<Decoder> table;
  add_jumps(table);
  add_barriers(table);
  add_waits(table);
  // These affect only timing, hazards, or caches that the race check doesn't rely on.
  table.add(
      "s_nop v_nop s_sleep s_clause s_delay_alu s_setprio s_sendmsg s_code_end s_inst_prefetch "
      "s_set_inst_prefetch_distance s_prefetch_data s_prefetch_inst s_wait_alu s_waitcnt_depctr s_wait_kmcnt "
      "s_wait_dscnt s_wait_samplecnt s_wait_bvhcnt s_wait_expcnt s_waitcnt_lgkmcnt s_dcache_inv s_dcache_wb "
      "buffer_gl0_inv buffer_invl2 global_wb",
      no_effect);
  // Division switches denormals on around itself; here they are always on.
  table.add("s_denorm_mode", no_effect);
  table.add("s_setreg_b32 s_setreg_imm32_b32", [](Assembly& a) {
    const std::string_view field = a.take("hwreg").value_or("");
    if (!field.ends_with("MODE, 4, 2") && !field.starts_with("HW_REG_FLAT_SCR"))
      fail("unknown register {}", field);
    return no_effect(a);
  });
  return table;
}

}  // namespace

OperationPtr decode_control(Assembly& assembly) {
  static const MnemonicTable<Decoder> kTable = make_table();
  const Decoder* decoder = kTable.find(assembly.mnemonic);
  return decoder ? (*decoder)(assembly) : nullptr;
}

}  // namespace ruddle::hipsim
