"""Mutations of bytes, lines, JSON, chat templates and IR text."""

import json
import re

INTEGERS = [-2, -1, 0, 0, 1, 1, 2, 3, 5, 7, 33, 1000, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, float("inf"), float("nan")]
TEXTS = ["", "x", "\"'\n", "../../x", "%41", "<b>", "{0}", "\0", "é"]
ELEMENTS = ["i1", "i8", "ui8", "i32", "i64", "ui64", "f16", "bf16", "f32", "f64", "index", "i7"]

_JSON_VALUES = [
    *(None, True, False, [], [[]], [1, "x"], ["x"], [-1], {}, {"content": 1}, {"x": None}),
    *(*INTEGERS, *FLOATS, 2**64, 10**400, *TEXTS, "false", "7", "(", "\ud800", "x" * 300),
]
_CELLS = [*TEXTS, *',;|\t"{}[]\\\r\ufeff\x1f\u2028', "\\ud800", "</s>", "sep=", "1e999", "9" * 5000]
_TAGS = [
    *("{{", "}}", "{%", "%}", "{#", "{% endfor %}", "{% break %}", "{% generation %}", "| nothing"),
    *("{% endgeneration %}", "{{ x.y.z }}", "{{ 1 / 0 }}", "{{ messages[9].role }}", "{{ tools }}"),
    *("{{ raise_exception(1) }}", "{{ messages | tojson(indent=[]) }}", "{% include 'x' %}"),
    *("{{ '\\ud800' }}", "{{ '\\udfff' }}", "{{ '</s>' * 999 }}", "{{ messages.pop() }}"),
    *(
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{{ strftime_now(0) }}",
        "{% set a = 1 %}",
    ),
]


def mutate_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        at, other = random.randrange(len(data) + 1), random.randrange(len(data) + 1)
        size = random.choice([1, 1, 2, 8])
        match random.randrange(6):
            case 0:
                data[at : at + size] = random.randbytes(size)
            case 1:
                data[at : at + 1] = bytes(x ^ 1 << random.randrange(8) for x in data[at : at + 1])
            case 2:
                data[at : at + 1] = bytes([random.choice([0, 1, 0x7F, 0x80, 0xFF])])
            case 3:
                data[at:at] = data[other : other + size]
            case 4:
                del data[at : at + size]
            case _:
                del data[max(at, other) :]
    return bytes(data)


def mutate_json(value, random, values=()):
    """A copy with one part, at any depth, changed or gone. `values` are more to put there."""
    value = json.loads(json.dumps(value))
    if not isinstance(value, dict | list) or not value or random.random() < 0.1:
        near = (
            [value + 1, value - 1, -value, float(value % 99)] if type(value) is int else [[value]]
        )
        return random.choice(random.choice([_JSON_VALUES] * 3 + [near, values or near]))
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key, other = random.choice(keys), random.choice(keys)
    match random.randrange(10):
        case 0:
            del value[key]
        case 1:
            value[key], value[other] = value[other], value[key]
        case 2 if isinstance(value, dict):
            value[random.choice([*TEXTS, "\ud800", key + "x", key.upper()])] = value.pop(key)
        case _:
            value[key] = mutate_json(value[key], random, values)
    return value


def mutate_lines(text, random):
    """The text with a line gone, repeated, moved or damaged."""
    lines = text.split("\n")
    first, second = random.randrange(len(lines)), random.randrange(len(lines))
    match random.randrange(4):
        case 0:
            del lines[first]
        case 1:
            lines.insert(first, lines[second])
        case 2:
            lines[first], lines[second] = lines[second], lines[first]
        case _:
            lines[first] = mutate_bytes(lines[first].encode(), random).decode(errors="ignore")
    return "\n".join(lines)


def _insert(pieces, text, random):
    for _ in range(random.choice([1, 1, 2, 4])):
        # Most of a file's structure is at the edges of its words.
        at = random.choice([0, len(text), *(x.start() for x in re.finditer(r"\b|\{[{%]", text))])
        text = text[:at] + random.choice(pieces) + text[at + random.choice([0, 0, 0, 1, 5]) :]
    return text


def mutate_table(text, random):
    return _insert(_CELLS, text, random) if random.random() < 0.7 else mutate_lines(text, random)


def mutate_template(text, random):
    return _insert(_TAGS, text, random) if random.random() < 0.7 else mutate_lines(text, random)


def mutate_ir(text, random, op):
    """IR with other lines or tokens, which are most often those of an op of this name."""
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        is_line = random.random() < 0.2
        text = mutate_lines(text, random) if is_line else _change_token(text, random, op)
    return text


_NUMBER, _ELEMENT = r"(?:(?<![\w%.^])|(?<=\dx))-?\d+", r"(?:bf|f|ui|i)\d+\b"
_TOKENS = [_NUMBER] * 5 + [_ELEMENT, r"%\w+", r"@[\w.]+", r"\w+\.\w+", r"\b[a-z_]+\b", r'"[^"]*"']
_TOKENS += [
    r"(?<= )(?:[-+*]|floordiv|ceildiv|mod)(?= )",
    r"(?<=[<x])\w+\[\d+:\d+\]|(?<=[<x])\d+(?=x)",
]


def _change_token(text, random, op):
    """Changes a token where it stands or, so that types still agree, wherever its context does."""
    pattern = random.choice(_TOKENS)
    if not (found := list(re.finditer(pattern, text))):
        return text
    lines = [line.span() for line in re.finditer(rf".*{re.escape(op)}\b.*", text)]
    own = [x for x in found if any(start <= x.start() < end for start, end in lines)]
    old = random.choice(own if own and random.random() < 0.8 else found)
    others = [match[0] for match in found]
    if pattern == _NUMBER:
        others = [*INTEGERS, 2**64, *[int(old[0]) + step for step in (-1, 1, 64)] * 4]
    elif pattern == _ELEMENT:
        others = ELEMENTS
    new = str(random.choice(others))
    types = re.finditer(r"(?:tensor|memref)<[^>]*>", text)
    around = next((type for type in types if type.start() < old.start() < type.end()), None)
    if around and random.random() < 0.7:
        changed = text[around.start() : old.start()] + new + text[old.end() : around.end()]
        return text.replace(around[0], changed)
    return text[: old.start()] + new + text[old.end() :]
