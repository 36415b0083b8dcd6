"""Reads the AMD code objects in the binary with LLVM's tools, without running them."""

import re
import subprocess

import pytest
from checkout import ROOT
from gpu_targets import KERNELS, OBJECT_OF, OBJECTS, dump_kernels
from outside_tools import run_tool

PROMISED_TARGETS = ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx90c", "gfx942", "gfx950"]
PROMISED_TARGETS += [
    f"gfx{number}" for number in (*range(1010, 1013), *range(1030, 1037), *range(1100, 1104))
]
PROMISED_TARGETS += [f"gfx{number}" for number in (*range(1150, 1154), 1200, 1201)]


def kernel_metadata(path):
    """Each kernel's fields, by its name."""
    entries = run_tool("llvm-readelf-22", "--notes", path).split("\n  - ")[1:]
    kernels = [dict(re.findall(r"^(?: {4})?\.(\w+): +(\S+)$", entry, re.MULTILINE)) for entry in entries]
    return {kernel["name"]: kernel for kernel in kernels if "name" in kernel}


def kernel_mnemonics(path):
    """Each kernel's instructions, by its name."""
    pieces = re.split(r"^\w+ <(\w+)>:$", run_tool("llvm-objdump-22", "-d", path), flags=re.MULTILINE)
    return {
        name: set(re.findall(r"^\s+(\w+)", code, re.MULTILINE))
        for name, code in zip(pieces[1::2], pieces[2::2], strict=True)
    }


def multiplying_instruction(target):
    """A pattern for what the card's prefill must be built on, or None if it has nothing special."""
    if target.startswith(("gfx11", "gfx12")):
        return "v_wmma_"
    if target in ("gfx908", "gfx90a", "gfx942", "gfx950"):
        return "v_mfma_"
    return None if target in ("gfx900", "gfx1010") else "v_dot[24]"


def test_the_table_has_every_promised_target():
    assert set(PROMISED_TARGETS) <= set(OBJECT_OF)
    assert all(OBJECT_OF[target] == target for target in OBJECTS)


def test_a_target_missing_from_the_table_does_not_compile():
    flags = ["-x", "hip", "--cuda-device-only", "-nogpuinc", "-nogpulib", "-ffreestanding", "-std=c++20"]
    flags += ["-fsyntax-only", f"-I{ROOT / 'src'}", "-include", KERNELS / "primitives/prelude.h"]

    def compile_for(target):
        command = ["clang++-22", *flags, f"--offload-arch={target}", f'-DRUDDLE_TARGET="{target}"']
        return subprocess.run([*command, KERNELS / "probe.cpp"], capture_output=True, text=True)

    assert compile_for("gfx1012").returncode == 0
    refused = compile_for("gfx1013")
    assert refused.returncode != 0 and "this target has no row" in refused.stderr


@pytest.mark.parametrize("target", OBJECT_OF)
def test_each_object_names_the_cards_exact_target(shipped, target):
    modules = shipped(target)
    text = run_tool("llvm-readelf-22", "--file-header", "--notes", *modules)
    assert re.findall(r"Flags: +\w+, (\w+)", text) == [target] * len(modules)
    assert re.findall(r"amdhsa.target: +amdgcn-amd-amdhsa--(\S+)", text) == [target] * len(modules)
    # Version 5 of the format, the newest that HIP 5.7 loads.
    assert re.findall(r"ABI Version: +(\d+)", text) == ["3"] * len(modules)


@pytest.mark.parametrize("target", OBJECTS)
def test_the_embedded_kernels_are_those_just_built(ruddle_binary, shipped, target):
    modules = shipped(target)
    built = {path.read_bytes() for path in (ruddle_binary.parent / "kernels" / target).glob("*.img")}
    assert modules and all(module.read_bytes() in built for module in modules)


@pytest.mark.parametrize("target", OBJECTS)
def test_no_kernel_spills_or_uses_scratch(shipped, target):
    faults = []
    for module in shipped(target, or_one_that_shares_it=True):
        kernels = kernel_metadata(module)
        assert kernels
        for name, kernel in kernels.items():
            faults += [
                f"{module.name}/{name}: {field} is {kernel[field]}"
                for field in ("vgpr_spill_count", "sgpr_spill_count", "private_segment_fixed_size")
                if kernel[field] != "0"
            ]
            assert kernel["uses_dynamic_stack"] == "false"
            assert kernel["wavefront_size"] == ("64" if target.startswith("gfx9") else "32")
            # All LDS is sized by the launch, which hipsim holds to 64 KiB.
            assert kernel["group_segment_fixed_size"] == "0"
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("target", [target for target in OBJECTS if multiplying_instruction(target)])
def test_prefill_and_attention_use_the_cards_matrix_instructions(shipped, target):
    modules = shipped(target, or_one_that_shares_it=True)
    modules = [module for module in modules if module.name.startswith(("gemm_", "attention_"))]
    assert modules
    for module in modules:
        # The kernels for unused places in the family's table are empty.
        kernels = {name: code for name, code in kernel_mnemonics(module).items() if len(code) > 5}
        kernels.pop("attention_merge", None)
        assert len(kernels) >= 2, f"{module.name} needs one kernel for many tokens and one for a few"
        for name, code in kernels.items():
            assert re.search(multiplying_instruction(target), " ".join(code)), f"{module.name}/{name}"


@pytest.mark.parametrize("target", OBJECTS)
def test_hipsim_knows_every_instruction(ruddle_binary, shipped, target):
    modules = shipped(target, or_one_that_shares_it=True)
    result = subprocess.run([ruddle_binary.parent / "hipsim-check", *modules], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("target", [target for target, source in OBJECT_OF.items() if source != target])
def test_a_shared_object_is_what_compiling_for_the_target_gives(ruddle, shipped, tmp_path, target):
    renamed = shipped(target)
    ruddle("build-kernels", "--target", target, "--compiler", "clang++-22", timeout=3600)
    compiled = dump_kernels(ruddle, tmp_path)[target]
    differing = [a.name for a, b in zip(renamed, compiled, strict=True) if a.read_bytes() != b.read_bytes()]
    assert not differing
