"""A fixed sample of the `onnx` package's node cases: every fourth of each op, and its last."""

from collections import defaultdict

from helpers.node_cases import check_node_case, node_cases

from abele.frontend.onnx.ops import RULES
from abele.support.errors import UnsupportedError

TOO_EXACT = (
    # The op's own body, which rounds to f16 at each step, ends one unit in the last place away.
    "attention_4d_causal_fp16",
    # The expected zeros hold rounding errors that exceed the tolerance.
    "dft_inverse",
)


def test_a_sample_is_right_or_refused():
    by_op = defaultdict(list)
    for name, case in sorted(node_cases().items()):
        if len(case.model.graph.node) == 1 and not any(word in name for word in TOO_EXACT):
            by_op[case.model.graph.node[0].op_type].append(case)
    passed = set()
    for op_type, cases in by_op.items():
        for case in [*cases[::4], cases[-1]]:
            try:
                check_node_case(case)
            except UnsupportedError:
                continue
            except AssertionError as error:
                raise AssertionError(case.name) from error
            passed.add(op_type)
    # The cases of the ops on sequences have sequences as their inputs or outputs.
    ruled = {op for op in RULES if op in by_op and "Sequence" not in op and "Optional" not in op}
    assert ruled | {"Attention", "RotaryEmbedding", "Mish", "AffineGrid"} <= passed
