"""Fixtures for driving the `ruddle` binary. Those that need something from outside skip without it."""

import importlib
import os
import shutil
from pathlib import Path

import gguf
import pytest
from checkout import ROOT, Ruddle
from gguf_files import read_tensors, rewrite
from gpu_targets import OBJECT_OF, dump_kernels, run_harness
from radeon_machine import Machine
from random_llama import write_random_llama
from serving import Server
from trained_models import SMALL_CHAT_MODEL, SMALL_EMBEDDING_MODEL, hub_folder
from wine import Wine

OPTIONAL_PACKAGES = {"peft", "sentence_transformers", "torch", "transformers"}

# Many Radeon owners export this for other programs, and hipsim would apply it to its cards too.
os.environ.pop("HSA_OVERRIDE_GFX_VERSION", None)


class ModuleWithOptionalImports(pytest.Module):
    """Is skipped, rather than broken, if it imports an optional package that isn't installed."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            missing = getattr(error.__cause__, "name", None)
            if isinstance(error.__cause__, ModuleNotFoundError) and missing in OPTIONAL_PACKAGES:
                pytest.skip(f"{self.name} needs {missing}", allow_module_level=True)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return ModuleWithOptionalImports.from_parent(parent, path=module_path)


def folder_from_environment(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    folder = Path(os.environ[variable]).resolve()
    assert folder.is_dir(), f"{variable} names {folder}, which is not a folder"
    return folder


@pytest.fixture(scope="session")
def ruddle_binary():
    binary = Path(os.environ.get("RUDDLE_BINARY") or ROOT / "build" / "ruddle").resolve()
    assert binary.is_file(), f"{binary} is missing; run `make`, or set RUDDLE_BINARY"
    return binary


@pytest.fixture
def ruddle(ruddle_binary, tmp_path_factory):
    return Ruddle(ruddle_binary, tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def library(ruddle_binary):
    return ruddle_binary.with_name("libruddle.so")


@pytest.fixture(scope="session")
def package(library):
    """The Python package of this checkout, over the built library."""
    os.environ["RUDDLE_LIBRARY"] = str(library)
    return importlib.import_module("ruddle")


@pytest.fixture(scope="session")
def windows_build():
    if not (ROOT / "build-windows/ruddle.exe").exists():
        pytest.skip("there is no Windows build; run `make windows`")
    return ROOT / "build-windows"


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    """A Windows installation of the tests' own; see wine.py."""
    if not shutil.which("wine"):
        pytest.skip("Wine isn't installed")
    with Wine(tmp_path_factory.mktemp("wine")) as installation:
        yield installation


@pytest.fixture
def exe(windows_build, wine, tmp_path_factory):
    """As `ruddle`, but it runs ruddle.exe under Wine."""
    launcher = wine.launcher(windows_build / "ruddle.exe", tmp_path_factory.mktemp("launcher"))
    program = Ruddle(launcher, tmp_path_factory.mktemp("home"))
    program.env["RUDDLE_HOME"] = wine.path(program.home)
    return program


@pytest.fixture
def machine(ruddle, tmp_path):
    """A made-up machine to put AMD cards in; see radeon_machine.py."""
    return Machine(ruddle, tmp_path / "machine")


@pytest.fixture(scope="session")
def session_ruddle(ruddle_binary, tmp_path_factory):
    """For fixtures that outlive one test."""
    return Ruddle(ruddle_binary, tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def shipped(session_ruddle, tmp_path_factory):
    """Gives the files of an AMD target's built-in code objects, or skips if the build left it out."""
    built = dump_kernels(session_ruddle, tmp_path_factory.mktemp("kernels"))

    def modules(target, or_one_that_shares_it=False):
        for name, files in built.items():
            if name == target or (or_one_that_shares_it and OBJECT_OF.get(name) == target):
                return files
        pytest.skip(f"RUDDLE_GPU left out {target}")

    return modules


@pytest.fixture(scope="session", params=["hip:0", "cuda:0"])
def real_card(session_ruddle, request):
    """The name of one of this machine's own cards."""
    trial = run_harness(session_ruddle, "--level", "quick", "--filter", "select", device=request.param)
    # The harness names the device once it has opened it.
    opened = trial.stdout.startswith(request.param)
    if not opened and ("no GPU" in trial.stderr or "no kernels" in trial.stderr):
        pytest.skip(trial.stderr.strip())
    return request.param


@pytest.fixture(scope="session")
def test_data():
    """A folder with llama.cpp's vocabulary tests in vocab/ and published chat templates in templates/."""
    return folder_from_environment("RUDDLE_TEST_DATA")


@pytest.fixture(scope="session")
def llama_cpp():
    """The folder of llama.cpp's binaries."""
    return folder_from_environment("RUDDLE_LLAMA_CPP")


@pytest.fixture(scope="session")
def smollm_folder():
    """A small trained chat model."""
    return hub_folder(SMALL_CHAT_MODEL, "generation_config.json")


@pytest.fixture(scope="session")
def minilm_folder():
    """A small trained embedding model."""
    return hub_folder(
        SMALL_EMBEDDING_MODEL, "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"
    )


@pytest.fixture(scope="session")
def smollm_f16(session_ruddle, smollm_folder, tmp_path_factory):
    """That model as an F16 GGUF file."""
    path = tmp_path_factory.mktemp("smollm") / "smollm-f16.gguf"
    session_ruddle("convert", smollm_folder, "-o", path, "--type", "f16")
    yield path
    path.unlink()


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """A tiny GGUF file that writes lower-case gibberish; see random_llama.py."""
    path = tmp_path_factory.mktemp("random") / "random.gguf"
    write_random_llama(path)
    return path


@pytest.fixture(scope="session")
def quantized_model(random_model, tmp_path_factory):
    tensors = read_tensors(random_model)
    for name, (values, _) in tensors.items():
        if values.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q4_0 if "ffn" in name else gguf.GGMLQuantizationType.Q8_0
            tensors[name] = (gguf.quantize(values, kind), kind)
    return rewrite(random_model, tmp_path_factory.mktemp("quantized") / "model.gguf", tensors)


@pytest.fixture(scope="session")
def random_server(session_ruddle, random_model):
    """A server with that model, for tests that need no flags of their own; see serving.py."""
    with Server(session_ruddle, "-m", random_model, "--device", "cpu", "-t", 1) as server:
        yield server


@pytest.fixture(scope="session")
def smollm_server(session_ruddle, smollm_f16):
    """A server with the small trained chat model."""
    with Server(session_ruddle, "-m", smollm_f16, "--device", "cpu", "-c", 2048) as server:
        yield server
