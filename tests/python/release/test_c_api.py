"""ruddle.h as a C program sees it."""

import subprocess

from checkout import ROOT


def test_a_c_program_finds_the_header_as_it_is_documented(library, random_model, tmp_path):
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{ROOT}/include"]
    program = tmp_path / "checks"
    linking = [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["clang-22", *flags, ROOT / "tests/c/api_checks.c", *linking, "-o", program], check=True)
    result = subprocess.run([program, random_model], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout, result.stderr) == (0, "all checks passed\n", "")


def test_the_library_exports_only_the_headers_functions(library):
    listing = subprocess.check_output(["llvm-nm-22", "--dynamic", "--defined-only", "-j", library], text=True)
    header = (ROOT / "include/ruddle/ruddle.h").read_text()
    assert "ruddle_model_open" in listing.split()
    assert [name for name in listing.split() if f" {name}(" not in header] == []
