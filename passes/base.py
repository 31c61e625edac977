"""What all of abele's passes share: a record of having run, and a way to apply patterns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriterListener,
    PatternRewriteWalker,
    RewritePattern,
)

from ..dialects.graph.ops.storage import is_pure
from ..dialects.module import record_pass
from ..dialects.names import LABELS, TENSOR_NAME, name_tensor, tensor_name


@dataclass(frozen=True)
class Pass(ModulePass, ABC):
    """A pass that notes its name in the module, so that compiling can resume from printed IR."""

    needs_pure_ir: ClassVar[bool] = True
    """Whether it takes tensors for values, and so must leave a module with in-place ops alone."""

    @abstractmethod
    def rewrite(self, module: ModuleOp) -> None: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.needs_pure_ir or is_pure(op):
            self.rewrite(op)
            record_pass(op, self.name)


def annotations_of(op: Operation) -> dict[str, Attribute]:
    """What was decided about an op, such as its placement: all attributes but its names."""
    return {key: value for key, value in op.attributes.items() if key not in (TENSOR_NAME, LABELS)}


def inherit(new: Operation, old: Operation) -> None:
    """Gives a new op the location and the annotations of the op that it stems from."""
    if isinstance(new.location, UnknownLoc):
        new.location = old.location
    for name, attribute in annotations_of(old).items():
        new.attributes.setdefault(name, attribute)


def pass_name_on(old: Operation, new: SSAValue) -> None:
    """Gives the model's name for an op's first result to the value that takes its place."""
    if (name := tensor_name(old)) is not None:
        name_tensor(new, name)


class _Inheriting(RewritePattern):
    """Applies patterns, and carries over what xDSL's rewriter would drop."""

    def __init__(self, patterns: Sequence[RewritePattern]):
        self._patterns = GreedyRewritePatternApplier(list(patterns))
        self._matched: Operation
        self.listener = PatternRewriterListener(
            operation_insertion_handler=[lambda new: inherit(new, self._matched)],
            operation_replacement_handler=[self._pass_name_on],
        )

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        self._matched = op
        self._patterns.match_and_rewrite(op, rewriter)

    @staticmethod
    def _pass_name_on(old: Operation, results: Sequence[SSAValue | None]) -> None:
        if results and results[0] is not None:
            pass_name_on(old, results[0])


def apply_patterns(module: ModuleOp, patterns: Sequence[RewritePattern]) -> bool:
    """Rewrites until nothing matches, erasing dead ops. Says whether anything changed.

    Ops that a pattern inserts inherit from the matched op, and a replacement takes its name.
    """
    pattern = _Inheriting(patterns)
    return PatternRewriteWalker(pattern, listener=pattern.listener).rewrite_module(module)
