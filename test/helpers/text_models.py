"""Models that are written in ONNX's text format, and whose sizes follow from their data."""

import re
from pathlib import Path

import numpy as np
import onnx

_COUNTING = """v = Gather<axis = 1>(x, 0); mask = Greater(v, 0.0); ones = Cast<to = 7>(mask);
    K = ReduceSum(ones); k = Squeeze(K);"""


def cases_in(name):
    """The cases in a text file of this folder, each on one line."""
    text = re.sub(r"#.*", "", Path(__file__).with_name(name).read_text())
    return [" ".join(case.split()) for case in re.split(r"\n(?! )", text) if case.strip()]


def with_constants(body):
    """The nodes, with a Constant node for each number and list among their operands."""
    constants = []

    def constant(match):
        text, kind = match[0], "float" if "." in match[0] else "int64"
        shape = f"[{text.count(',') + 1}]" if text[0] == "[" else ""
        name = f"c{len(constants)}"
        constants.append(f"{name} = Constant<value = {kind}{shape} {{{text.strip('[]')}}}>()")
        return name

    def operands(match):
        return re.sub(r"(?<!\w)\[[^]]*\]|(?<!\w)-?\d[\d.]*", constant, match[0])

    nodes = re.sub(r"\([^()]*\)", operands, body).replace(";", " ")
    return " ".join([*constants, nodes])


def text_model(inputs, body):
    """A model whose outputs are `y` and the other outputs of that node."""
    outputs = re.findall(r"\b(y(?:, \w+)*) =", body)[-1]
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23]>
        case ({inputs}) => ({outputs}) {{ {with_constants(body)} }}""")


def open_model(shapes, body):
    """A model of float inputs, from nodes as open_sizes.txt writes them."""
    inputs = ", ".join(f"float[{','.join('?' * len(s))}] {name}" for name, s in shapes.items())
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23]>
        case ({inputs}) => (y) {{
            N = Shape<end = 1>(x) M = Shape<start = -1>(x) {with_constants(body)}
        }}""")


def counting_model(body, rows=6):
    """A model of a matrix `x`, in which `k` counts the positive elements of the first column."""
    return text_model(f"float[{rows}, 2] x", _COUNTING + body)


def with_positives(count, rows=6):
    """Inputs for a counting model. With no positive row, nothing is positive."""
    rng = np.random.default_rng(count)
    signs = np.where(rng.permutation(rows) < count, 1, -1)[:, None]
    return {"x": np.float32(rng.uniform(0.1, 3, (rows, 2)) * signs)}
