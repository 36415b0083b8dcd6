"""The small trained models that tests download, or skip without."""

from pathlib import Path

import pytest

SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def hub_folder(model, *other_names):
    """A model's Hugging Face folder, from the hub's cache if it is there."""
    hub = pytest.importorskip("huggingface_hub")
    names = ["config.json", "model.safetensors", *other_names]
    names += ["special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
    cached = [hub.try_to_load_from_cache(model, name) for name in names]
    if all(isinstance(path, str) for path in cached):
        return Path(cached[0]).parent
    try:
        folder = Path(hub.snapshot_download(model, allow_patterns=names))
    except Exception as error:  # The hub's client and its HTTP library each have errors of their own.
        pytest.skip(f"can't download {model}: {error}")
    if not all((folder / name).exists() for name in names):
        pytest.skip(f"can't finish downloading {model}")
    return folder
