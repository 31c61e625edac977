"""Fixed samples of the `onnx` package's node cases. `make conformance` compiles them all."""

from collections import defaultdict

import pytest
from helpers.node_cases import check_node_case, judge, node_cases, run_interpreted

from abele.frontend.onnx.ops import RULES
from abele.support.errors import UnsupportedError

COMPILED = {
    "passed": """
        attention_4d_causal_fp16 bitshift_right_uint16 cast_FLOAT_to_BFLOAT16 cumsum_1d_reverse
        einsum_batch_matmul geglu gru_defaults if loop11
        logsoftmax_small_log_probability_float64_axis_1_expanded matmulinteger
        range_float_type_positive_delta resize_upsample_scales_nearest scan9_sum
        cast_FLOAT_to_INT4 nonzero_example slice_neg_steps top_k training_dropout_mask
    """,
    "refused": """
        averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True
        cast_FLOAT_to_FLOAT8E5M2 equal_string identity_sequence
    """,
    "noisy": "dft_inverse",
}


@pytest.mark.parametrize("verdict", COMPILED)
def test_a_sample_through_the_backend(verdict):
    for name in COMPILED[verdict].split():
        given, message = judge(node_cases()[f"test_{name}"])
        assert given == verdict, f"{name}: {message}"


def test_every_fourth_case_of_each_op_is_right_or_refused_in_the_interpreter():
    by_op = defaultdict(list)
    for name, case in sorted(node_cases().items()):
        if len(case.model.graph.node) == 1 and "dft_inverse" not in name:
            by_op[case.model.graph.node[0].op_type].append(case)
    passed = set()
    for op_type, cases in by_op.items():
        for case in [*cases[::4], cases[-1]]:
            try:
                check_node_case(case, run_interpreted)
            except UnsupportedError:
                continue
            except AssertionError as error:
                raise AssertionError(case.name) from error
            passed.add(op_type)
    # The cases of the ops on sequences have sequences as their inputs or outputs.
    ruled = {op for op in RULES if op in by_op and "Sequence" not in op and "Optional" not in op}
    assert ruled | {"Attention", "Mish", "AffineGrid"} <= passed
