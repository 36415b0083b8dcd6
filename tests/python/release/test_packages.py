"""What `make dist` packs, used outside the checkout as its users would."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from checkout import ROOT

QUESTION = ["--device", "cpu", "--temp", "0", "-n", "64", "-p", "Hello"]
ASK = """import ruddle, sys
llm = ruddle.Llama(sys.argv[1], n_gpu_layers=0)
reply = llm.create_chat_completion([{"role": "user", "content": "Hello"}], temperature=0, max_tokens=64)
print(reply["choices"][0]["message"]["content"])"""
CMAKE_PROJECT = f"""cmake_minimum_required(VERSION 3.16)
project(ask C)
find_package(ruddle 0.1 REQUIRED)
add_executable(ask "{ROOT}/examples/ask.c")
target_link_libraries(ask ruddle::ruddle)
"""


@pytest.fixture(scope="module")
def dist(windows_build, tmp_path_factory):
    """Gives the one file that matches a pattern."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([ROOT / "packaging/dist.sh", folder], check=True)

    def find(pattern):
        (path,) = folder.glob(pattern)
        return path

    return find


@pytest.fixture
def outside(tmp_path):
    """Runs a command in an empty folder, without Ruddle's variables, and returns its output."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("RUDDLE_", "PYTHON"))}

    def run(*command, **variables):
        variables = {name: str(value) for name, value in {"RUDDLE_HOME": tmp_path, **variables}.items()}
        result = subprocess.run(
            command, cwd=tmp_path, env=env | variables, input="", capture_output=True, text=True, timeout=3600
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture
def expected(ruddle, random_model):
    return ruddle("run", random_model, *QUESTION).stdout


def check_python_install(outside, folder, model, expected, source, **variables):
    outside(sys.executable, "-m", "venv", "--without-pip", folder)
    outside(
        sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-q", source, **variables
    )
    assert outside(folder / "bin/python", "-c", ASK, model) == expected
    assert outside(folder / "bin/ruddle", "run", model, *QUESTION) == expected
    assert list(folder.rglob("ruddle/py.typed"))


def test_each_download_is_at_most_30_mb_and_has_its_licences(dist, outside):
    for pattern in ("*.tar.xz", "*.deb", "*manylinux_2_34_x86_64.whl", "*.zip", "*win_amd64.whl"):
        assert dist(pattern).stat().st_size <= 30e6
        listing = (
            outside("dpkg-deb", "-c", dist(pattern))
            if pattern == "*.deb"
            else outside("cmake", "-E", "tar", "t", dist(pattern))
        )
        assert "LICENSE" in listing and "third-party/libpcre2.txt" in listing
        assert "third-party/libjs-marked.txt" in listing


def test_the_tarball_answers_and_c_programs_build_against_it(dist, outside, expected, random_model, tmp_path):
    outside("tar", "xf", dist("*.tar.xz"))
    (prefix,) = tmp_path.glob("ruddle-*")
    assert outside(prefix / "bin/ruddle", "run", random_model, *QUESTION) == expected

    flags = outside("pkg-config", "--cflags", "--libs", "ruddle", PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    outside("clang-22", ROOT / "examples/ask.c", *flags.split(), "-o", "ask")
    assert outside("./ask", random_model, "Hello", LD_LIBRARY_PATH=prefix / "lib") == expected
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    outside("cmake", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", CC="clang-22")
    outside("cmake", "--build", "out")
    assert outside("out/ask", random_model, "Hello") == expected

    completing = (
        'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ruddle "$1"; echo "${COMPREPLY[@]}"'
    )
    complete = [
        "bash",
        "-c",
        completing,
        prefix / "share/bash-completion/completions/ruddle",
        prefix / "bin/ruddle",
    ]
    assert outside(*complete, "qu") == "quantize\n"
    assert outside(*complete, "serve", "--api") == "--api-key --api-key-file\n"


def test_the_deb_answers(dist, outside, expected, random_model, tmp_path):
    outside("dpkg-deb", "--extract", dist("*.deb"), "root")
    assert outside("root/usr/bin/ruddle", "run", random_model, *QUESTION) == expected
    assert (tmp_path / "root/lib/systemd/system/ruddle.service").is_file()


def test_the_wheel_answers_in_a_new_environment(dist, outside, expected, random_model, tmp_path):
    check_python_install(outside, tmp_path / "new", random_model, expected, dist("*manylinux*.whl"))


@pytest.mark.slow
def test_pip_builds_the_last_commit(outside, expected, random_model, tmp_path):
    check_python_install(outside, tmp_path / "new", random_model, expected, f"git+{ROOT.as_uri()}")


def test_the_windows_zip_answers(dist, wine, outside, expected, random_model, tmp_path):
    zipfile.ZipFile(dist("*.zip")).extractall(tmp_path)
    assert (
        outside(wine.launcher(tmp_path / "ruddle.exe", tmp_path), "run", random_model, *QUESTION) == expected
    )


def test_a_c_program_calls_the_windows_wheels_library(dist, wine, outside, expected, random_model, tmp_path):
    (tmp_path / "libruddle.dll").write_bytes(
        zipfile.ZipFile(dist("*win_amd64.whl")).read("ruddle/libruddle.dll")
    )
    outside(
        "x86_64-w64-mingw32-gcc-posix",
        f"-I{ROOT}/include",
        ROOT / "examples/ask.c",
        "libruddle.dll",
        "-o",
        "ask.exe",
    )
    assert outside(wine.launcher(tmp_path / "ask.exe", tmp_path), random_model, "Hello") == expected


def test_windows_python_uses_the_wheel(dist, wine, outside, expected, random_model, tmp_path):
    if not os.environ.get("RUDDLE_WINDOWS_PYTHON"):
        pytest.skip("RUDDLE_WINDOWS_PYTHON is not set")
    python = wine.launcher(Path(os.environ["RUDDLE_WINDOWS_PYTHON"]).resolve(), tmp_path)
    for_windows = ["--platform=win_amd64", "--python-version=3.10", "--no-deps", "--target=模型"]
    outside(sys.executable, "-m", "pip", "install", "-q", *for_windows, dist("*win_amd64.whl"))
    packages = {"PYTHONPATH": wine.path(tmp_path / "模型")}
    assert outside(python, "-c", ASK, random_model, **packages) == expected
    assert outside(python, "-m", "ruddle", "run", random_model, *QUESTION, **packages) == expected
