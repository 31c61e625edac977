"""Files that people save by mistake under the name of a model or of their data."""

import codecs

HEAD_BYTES = 256

_PAGE = "an HTML page; download the raw file, and not the page that shows it"
_PLACEHOLDERS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"<!doctype html": _PAGE,
    b"<html": _PAGE,
}

_OTHER_FORMATS = {
    (0, b"PK\x03\x04"): "a zip archive, as a PyTorch checkpoint or an .npz is",
    (0, b"\x1f\x8b"): "compressed with gzip",
    (0, b"\x89HDF"): "an HDF5 file",
    (0, b"GGUF"): "a GGUF file",
    (4, b"ORTM"): "in onnxruntime's own format",
    (4, b"TFL3"): "a TensorFlow Lite file",
    (8, b'{"'): "a safetensors file, which holds weights but no graph",
}
"""By an offset and the bytes that stand there."""


def sniff_placeholder(head: bytes) -> str | None:
    """What a file is, by its first bytes, if it only stands in for one yet to be downloaded."""
    text = head[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    return next((what for start, what in _PLACEHOLDERS.items() if text.startswith(start)), None)


def sniff_model_format(head: bytes) -> str | None:
    """What a file that is no ONNX model is, if models often come that way."""
    formats = _OTHER_FORMATS.items()
    return next((what for (at, magic), what in formats if head.startswith(magic, at)), None)
