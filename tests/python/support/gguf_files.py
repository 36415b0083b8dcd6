"""Reads and rewrites GGUF files with the `gguf` package."""

import gguf


def read_tensors(path):
    """Each tensor's data and type, by name."""
    return {tensor.name: (tensor.data, tensor.tensor_type) for tensor in gguf.GGUFReader(path).tensors}


def read_metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def finish_writing(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rewrite(source, path, tensors=None, integers=None, architecture=None, **writer_options):
    """A copy of `source`, with other tensors if given, and its keys under another architecture's name.

    `integers` sets keys, of any type, or drops those that are None.
    """
    integers = integers or {}
    fields = gguf.GGUFReader(source).fields
    own = fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture or own, **writer_options)

    def moved(key):
        return (architecture or own) + key.removeprefix(own) if key.startswith(own + ".") else key

    for key, field in fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture" and key not in integers:
            writer.add_key_value(moved(key), field.contents(), *field.types)
    for key, value in integers.items():
        if type(value) is int:
            writer.add_uint32(moved(key), value)
        elif value is not None:
            writer.add_key_value(moved(key), value, gguf.GGUFValueType.get_type(value))
    for name, (data, kind) in (read_tensors(source) if tensors is None else tensors).items():
        writer.add_tensor(name, data, raw_dtype=kind)
    finish_writing(writer)
    return path
