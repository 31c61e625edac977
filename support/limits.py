"""Bounds on what a file may ask for. Each is far above any real model, and quick to check."""

MAX_RANK = 32

MAX_ELEMENTS = 10**12
"""Of a tensor, even one that is a broadcast and takes no memory."""

MAX_NESTING = 48
"""Of ONNX subgraphs and functions within each other."""

MAX_IR_NESTING = 64
"""Of regions within each other, and of calls."""

MAX_OPS = 1_000_000
"""Of a model or a function, with its calls written out: each op costs compile time and memory."""

MAX_IMPORT_EFFORT = 40_000
MAX_IMPORT_EFFORT_PER_NODE = 300
"""The nodes visited and ops emitted in an import: the first, and the second for each node."""

MAX_SEQUENCE = 1 << 14
"""Tensors in an ONNX sequence, each of which is a value in the IR."""

MAX_FOLDED_ELEMENTS = 1 << 20
"""No larger tensor is computed while importing."""

MAX_FOLDING_WORK = 1 << 26
"""The elements read and written, and the products summed, in all of one import's folding."""

MAX_DECIDING_ELEMENTS = 256
"""An input counts as deciding a shape only if it, and all between the two, are no larger."""

MAX_ATTRIBUTE_SIZE = 1 << 20
"""In IR text: the characters that an alias stands for, and the elements of a `dense<...>`."""

MAX_INTEGER_BITS = 1024

MAX_STEPS = 1 << 28
"""That one run takes, counting each time round a loop."""
