"""`ruddle build-kernels`, for targets that the build leaves out."""

import shutil
import sys

import pytest
from checkout import Ruddle
from gpu_targets import assert_harness_passes, run_harness, simulating
from outside_tools import run_tool

# Stock clang doesn't know gfx936, and hipsim's card of that name runs gfx906 code.
VENDOR_COMPILER = f"""\
import os, sys
clang = {shutil.which("clang++-22")!r}
os.execv(clang, [clang] + [word.replace("arch=gfx936", "arch=gfx906") for word in sys.argv[1:]])
"""
# Writes a file that starts like a code object and holds the arguments.
QUICK_COMPILER = """\
import sys
open(sys.argv[sys.argv.index("-o") + 1], "w").write("\\x7fELF" + " ".join(sys.argv))
"""
NO_OTHER_COMPILERS = {"PATH": "", "ROCM_PATH": "", "HIP_PATH": ""}


def install(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable} -S\n{script}")
    path.chmod(0o755)
    return path


def files_under(folder):
    return {path.name for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def hygon_home(ruddle_binary, tmp_path_factory):
    """A RUDDLE_HOME with kernels for gfx936. It and the compiler lie where a shell would stumble."""
    folder = tmp_path_factory.mktemp("hygon") / "Program Files $(x) 'y'"
    compiler = install(folder / "dtk/llvm/bin/clang++", VENDOR_COMPILER)
    ruddle = Ruddle(ruddle_binary, folder / "home")
    result = ruddle(
        "build-kernels", "--target", "gfx936", env={"ROCM_PATH": str(folder / "dtk")}, timeout=1800
    )
    assert str(compiler) in result.stderr
    assert result.stdout.splitlines() == [str(next(ruddle.home.rglob("gfx936.kernels")))]
    assert files_under(ruddle.home) == {"gfx936.kernels", "lock"}
    compiler.unlink()
    return ruddle.home


@pytest.fixture
def kernels_file(ruddle, hygon_home):
    """Gives `ruddle` a copy of those kernels."""
    shutil.copytree(hygon_home, ruddle.home, dirs_exist_ok=True)
    return next(ruddle.home.rglob("gfx936.kernels"))


def refusal(ruddle, card="gfx936"):
    result = run_harness(ruddle, "--level", "quick", env=simulating(ruddle, card))
    assert result.returncode == 1 and "checks passed" not in result.stdout
    return result.stderr


def test_a_card_without_kernels_is_told_to_build_them(ruddle):
    assert "ruddle build-kernels --target gfx936" in refusal(ruddle)


def test_the_built_kernels_pass_the_harness_without_any_compiler(ruddle, kernels_file):
    assert_harness_passes(ruddle, "--level", "quick", env=simulating(ruddle, "gfx936") | NO_OTHER_COMPILERS)


def test_the_built_kernels_run_a_model(ruddle, kernels_file, random_model):
    def answer(device):
        flags = ["-p", "Hello", "-n", 8, "--temp", 0, "--device", device]
        return ruddle("run", random_model, *flags, env=simulating(ruddle, "gfx936")).stdout

    assert answer("hip:0") == answer("reference")


def test_kernels_under_another_source_hash_are_not_found(ruddle, kernels_file):
    kernels_file.parent.rename(kernels_file.parent.with_name("0123456789abcdef"))
    assert "no kernels for gfx936" in refusal(ruddle)


def test_stale_kernels_copied_into_place_are_rejected(ruddle, kernels_file, tmp_path):
    unpacked = tmp_path / "unpacked"
    run_tool("zstd", "-d", kernels_file, "-o", unpacked)
    source_hash = kernels_file.parent.name.encode()
    unpacked.write_bytes(unpacked.read_bytes().replace(source_hash, b"0123456789abcdef"))
    run_tool("zstd", "-f", unpacked, "-o", kernels_file)
    assert "another version of Ruddle; run `ruddle build-kernels --target gfx936`" in refusal(ruddle)


def test_a_damaged_file_is_rejected(ruddle, kernels_file):
    kernels_file.write_bytes(kernels_file.read_bytes()[:-100])
    assert "it is damaged" in refusal(ruddle)


def test_another_targets_file_is_rejected(ruddle, kernels_file):
    kernels_file.rename(kernels_file.with_name("gfx902.kernels"))
    assert "another target" in refusal(ruddle, "gfx902")


def test_a_failed_build_says_why_and_keeps_the_earlier_kernels(ruddle, kernels_file, tmp_path):
    earlier = kernels_file.read_bytes()
    script = QUICK_COMPILER + "if '-DRUDDLE_MODULE=matvec' in sys.argv:\n"
    script += "    sys.exit('a note\\nx.h:3: error: no dot4')"
    message = ruddle.error(
        "build-kernels", "--target", "gfx936", "--compiler", install(tmp_path / "cc", script)
    )
    assert "the matvec kernels (x.h:3: error: no dot4)" in message
    assert kernels_file.read_bytes() == earlier
    assert files_under(ruddle.home) == {"gfx936.kernels", "lock"}


def test_a_compiler_that_refuses_the_target_gives_way_to_the_next(ruddle, tmp_path):
    install(tmp_path / "rocm/lib/llvm/bin/clang++", "raise SystemExit('error: invalid target')")
    chosen = install(tmp_path / "hip/bin/clang++", QUICK_COMPILER)
    folders = {"ROCM_PATH": str(tmp_path / "rocm"), "HIP_PATH": str(tmp_path / "hip")}
    assert f"with {chosen}" in ruddle("build-kernels", "--target", "gfx936", env=folders).stderr


@pytest.mark.parametrize(
    ("flags", "family", "row"),
    [
        (["--target", "gfx1013:xnack-"], "RDNA 1", "gfx1010"),
        (["--target", "gfx928", "--like", "gfx906"], "Vega 20", "gfx906"),
    ],
)
def test_a_target_without_a_row_borrows_one(ruddle, tmp_path, flags, family, row):
    log = ruddle("build-kernels", *flags, "-v", "--compiler", install(tmp_path / "cc", QUICK_COMPILER)).stderr
    assert f"as {family}" in log
    assert f'--offload-arch={flags[1].split(":")[0]} -DRUDDLE_TARGET="{row}"' in log


def test_compiler_problems_have_clear_errors(ruddle, tmp_path):
    def error(*flags, **options):
        return ruddle.error("build-kernels", "--target", "gfx936", *flags, **options)

    assert "clang++-22 can't build for gfx936" in error("--compiler", "clang++-22")
    assert "is not a program" in error("--compiler", tmp_path)
    assert "wrote no code object" in error("--compiler", install(tmp_path / "silent", ""))
    assert "set RUDDLE_HOME" in error(env={"RUDDLE_HOME": str(tmp_path / "silent/home")})
    unknown = ["--target", "gfx9ff", "--like", "gfx900"]
    assert "--compiler" in ruddle.error("build-kernels", *unknown, env=NO_OTHER_COMPILERS)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--target"),
        (["--target", "sm_90"], "not an AMD target"),
        (["--target", "gfx../x"], "not an AMD target"),
        (["--target", "gfx1250"], "--like"),
        (["--target", "gfx1250", "--like", "gfx1251"], "not a target that Ruddle knows"),
    ],
)
def test_wrong_usage(ruddle, flags, words):
    assert words in ruddle.error("build-kernels", *flags, status=2)
