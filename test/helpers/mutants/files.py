"""Damage to a file on disk, by its format or as a copy or a download does it."""

import json
from pathlib import Path

from .texts import mutate_bytes, mutate_json, mutate_lines, mutate_table, mutate_template

_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
_ELEMENTS = ["F32", "F16", "BF16", "F64", "I32", "U8", "BOOL", "F8_E4M3", "F4"]


def damage(path, random):
    data = (path := Path(path)).read_bytes()
    match random.randrange(40):
        case 0:
            path.unlink()
            random.choice([lambda: None, path.mkdir, lambda: path.symlink_to("gone")])()
        case 1:
            path.write_bytes(random.choice([b"", _POINTER, b"<html>", b"[" * 9999, bytes(99)]))
        case 2:
            path.write_text(
                data.decode("latin-1"), random.choice(["utf-16", "utf-16-le", "utf-32"])
            )
        case 3 | 4 | 5 | 6:
            path.write_bytes(mutate_bytes(data, random))
        case _:
            path.write_bytes(_BY_SUFFIX[path.suffix](data, random))


def _json(data, random):
    return json.dumps(mutate_json(json.loads(data), random)).encode()


def _json_lines(data, random):
    if random.random() < 0.3:
        return random.choice([mutate_lines, mutate_table])(data.decode(), random).encode()
    lines = data.splitlines()
    at = random.randrange(len(lines))
    lines[at] = _json(lines[at], random)
    return b"\n".join(lines)


def _safetensors(data, random):
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    entry = random.choice([entry for entry in header.values() if "shape" in entry])
    if random.random() < 0.7:
        header = mutate_json(header, random, _ELEMENTS)
    else:
        # These keep the array's bytes, and so pass the header's own checks.
        shape = entry["shape"]
        entry["shape"] = random.choice([shape[::-1], [1, *shape], [*shape, 2], [*shape, 4]])
        entry["dtype"] = {2: "F16", 4: "U8"}.get(entry["shape"][-1], random.choice(["F32", "I32"]))
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


def _as_text(mutate):
    return lambda data, random: mutate(data.decode(), random).encode()


_BY_SUFFIX = {
    ".json": _json,
    ".jsonl": _json_lines,
    ".safetensors": _safetensors,
    ".csv": _as_text(mutate_table),
    ".txt": _as_text(mutate_table),
    ".jinja": _as_text(mutate_template),
}
