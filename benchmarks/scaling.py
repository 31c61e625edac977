"""Times the compilation of graphs of 2,000 and of 20,000 nodes, whose kernels are in the cache.

Usage: scaling.py [KIND...]
"""

import gc
import sys
import time
from random import Random

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from timing import print_heading, print_row

import abele

SMALL, LARGE, WIDTH = 2_000, 20_000, 16

Step = tuple[str, list[str]]
"""An op and its inputs. Node `n` makes the tensor `v{n + 1}`, and `w` is a weight of its own."""


def chain(n: int, _: Random) -> Step:
    return [("Add", [f"v{n}", "v0"]), ("Tanh", [f"v{n}"])][n % 2]


def layers(n: int, _: Random) -> Step:
    steps = ("MatMul", [f"v{n}", "w"]), ("Add", [f"v{n}", "w"]), ("Relu", [f"v{n}"])
    return [*steps, ("Add", [f"v{n}", f"v{n - 3}"])][n % 4]


def tangle(n: int, random: Random) -> Step:
    """Every other node reads a tensor from anywhere before it, so many are alive at once."""
    if n % 2:
        return random.choice(["Add", "Mul"]), [f"v{n}", f"v{random.randrange(n)}"]
    return random.choice([("Softmax", [f"v{n}"]), ("MatMul", [f"v{n}", "w"])])


KINDS = {kind.__name__: kind for kind in (chain, layers, tangle)}


def model_of(kind: str, count: int) -> ModelProto:
    random, weights = Random(0), np.random.default_rng(0)
    ends = (f"v{n}" for n in (0, count))
    x, y = (helper.make_tensor_value_info(end, TensorProto.FLOAT, [WIDTH, WIDTH]) for end in ends)
    graph = helper.make_graph([], kind, [x], [y])
    for n in range(count):
        op_type, inputs = KINDS[kind](n, random)
        if inputs[-1] == "w":
            inputs[-1], array = f"w{n}", weights.random((WIDTH, WIDTH), np.float32)
            graph.initializer.append(numpy_helper.from_array(array, inputs[-1]))
        graph.node.append(helper.make_node(op_type, inputs, [f"v{n + 1}"]))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def seconds(model: ModelProto) -> float:
    """Of CPU time, from the model in memory to a loaded program."""
    gc.collect()
    start = time.process_time()
    abele.InferenceSession(model, abele.Options(threads=1)).close()
    return time.process_time() - start


def main() -> None:
    if not set(sys.argv[1:]) <= KINDS.keys():
        sys.exit(f"{__doc__}\nKinds: {', '.join(KINDS)}")
    print_heading(heading := ["Graph", f"{SMALL:,} nodes, s", f"{LARGE:,} nodes, s", "Ratio"])
    for kind in sys.argv[1:] or KINDS:
        small, large = model_of(kind, SMALL), model_of(kind, LARGE)
        seconds(small)
        before, long, after = seconds(small), seconds(large), seconds(small)
        short = (before + after) / 2
        print_row([kind, f"{short:.2f}", f"{long:.1f}", f"{long / short:.1f}"], heading)


if __name__ == "__main__":
    main()
