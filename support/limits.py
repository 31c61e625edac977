"""Bounds on what a file may ask for. Each is far above any real model, and quick to check."""

MAX_RANK = 32

MAX_ELEMENTS = 10**12
"""The elements of a tensor, even one that is a broadcast and takes no memory."""

MAX_NESTING = 48
"""The depth of ONNX subgraphs and functions within each other."""

MAX_IR_NESTING = 64
"""The depth of regions within each other, and of calls."""

MAX_OPS = 1_000_000
"""The ops of a model or a function, with its calls inlined. Each costs compile time and memory."""

MAX_IMPORT_EFFORT = 40_000
MAX_IMPORT_EFFORT_PER_NODE = 300
"""The nodes visited and ops emitted in an import: `MAX_IMPORT_EFFORT`, plus this for each node."""

MAX_SEQUENCE = 1 << 14
"""The tensors in an ONNX sequence, each of which is a value in the IR."""

MAX_FOLDED_ELEMENTS = 1 << 20
"""The elements of a tensor that is constant-folded while importing."""

MAX_FOLDING_WORK = 1 << 26
"""The elements read and written, and the products summed, in all of one import's folding."""

MAX_DECIDING_ELEMENTS = 256
"""The elements of an input that decides a shape, and of each tensor on the way to that shape."""

MAX_TABULATED_SIZES = 1 << 22
"""The values of an open size at which float arithmetic on it is tried while importing."""

MAX_ATTRIBUTE_SIZE = 1 << 20
"""The characters that an alias in IR text stands for, and the elements of a `dense<...>`."""

MAX_INTEGER_BITS = 1024

MAX_STEPS = 1 << 28
"""The steps that one run takes, counting every iteration of a loop."""
