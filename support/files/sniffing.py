"""Recognizes, by their magic bytes, files that people mistake for a model or for their data."""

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
"""A description of each format, keyed by an offset and the magic bytes there."""


def sniff_placeholder(head: bytes) -> str | None:
    """A description of a file that only stands in for one yet to be downloaded, or None."""
    text = head[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    return next((what for start, what in _PLACEHOLDERS.items() if text.startswith(start)), None)


def sniff_model_format(head: bytes) -> str | None:
    """A description of a file in a format other than ONNX in which models often come, or None."""
    formats = _OTHER_FORMATS.items()
    return next((what for (at, magic), what in formats if head.startswith(magic, at)), None)
