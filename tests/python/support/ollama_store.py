"""A model store laid out as Ollama's is."""

import hashlib
import json

LIBRARY = "registry.ollama.ai/library"


class Store:
    def __init__(self, folder):
        self.folder = folder
        (folder / "blobs").mkdir(parents=True)

    def add(self, name, model, config=None, **layers):
        """Each layer is text or a JSON value. Returns the manifest's path."""
        texts = {
            kind: value if isinstance(value, str) else json.dumps(value) for kind, value in layers.items()
        }
        entries = []
        for kind, data in [
            ("config", json.dumps(config or {}).encode()),
            ("model", model.read_bytes()),
            *((kind, text.encode()) for kind, text in texts.items()),
        ]:
            digest = hashlib.sha256(data).hexdigest()
            (self.folder / "blobs" / f"sha256-{digest}").write_bytes(data)
            entries.append(
                {
                    "mediaType": f"application/vnd.ollama.image.{kind}",
                    "digest": f"sha256:{digest}",
                    "size": len(data),
                }
            )
        manifest = self.folder / "manifests" / name
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"schemaVersion": 2, "config": entries[0], "layers": entries[1:]}))
        return manifest

    def state(self):
        return {path: (path.stat().st_size, path.stat().st_ctime_ns) for path in self.folder.rglob("*")}
