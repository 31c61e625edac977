"""`apply_patterns` tries a pattern on every op that it could match, however it is written."""

from functools import partialmethod

import pytest
from xdsl.dialects import arith, test
from xdsl.dialects.builtin import ModuleOp, i32
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from abele.extend import apply_patterns
from abele.passes.utils.rewriting import _root_of


def on_a_union(seen):
    class Pattern(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: arith.AddiOp | arith.MuliOp, rewriter: PatternRewriter):
            seen.append(op)

    return Pattern()


def with_a_variable_named_like_xdsls(seen, expected_type=i32):
    class Pattern(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if op.operands and op.result_types == (expected_type,):
                seen.append(op)

    return Pattern()


def with_a_callable_for_its_method(seen):
    class Record:
        def __call__(self, op, rewriter):
            seen.extend([op] * isinstance(op, arith.MuliOp))

    return type("Pattern", (RewritePattern,), {"match_and_rewrite": Record()})()


def with_a_partial_method(seen):
    class Pattern(RewritePattern):
        def record(self, kind, op, rewriter):
            seen.extend([op] * isinstance(op, kind))

        match_and_rewrite = partialmethod(record, arith.MuliOp)

    return Pattern()


@pytest.mark.parametrize(
    "make",
    [
        on_a_union,
        with_a_variable_named_like_xdsls,
        with_a_callable_for_its_method,
        with_a_partial_method,
    ],
)
def test_a_pattern_sees_its_op(make):
    one = arith.ConstantOp.from_int_and_width(1, i32)
    product, seen = arith.MuliOp(one, one), []
    assert not apply_patterns(ModuleOp([one, product, test.TestOp([product])]), [make(seen)])
    assert seen == [product]


def test_a_typed_pattern_is_tried_on_its_kinds_alone():
    assert _root_of(type(on_a_union([]))) == arith.AddiOp | arith.MuliOp
