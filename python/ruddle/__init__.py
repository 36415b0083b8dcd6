"""Runs GGUF language models on AMD GPUs, NVIDIA GPUs and CPUs. `Llama` follows llama-cpp-python's."""

from ._library import RuddleError, version
from .async_llama import AsyncLlama
from .export import export_gguf
from .grammar import LlamaGrammar
from .llama import Llama

__all__ = ["AsyncLlama", "Llama", "LlamaGrammar", "RuddleError", "export_gguf"]
__version__ = version()
