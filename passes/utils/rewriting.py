"""The drivers that apply rewrite patterns, and the small edits that patterns share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from inspect import getclosurevars, isfunction

from xdsl.builder import Builder
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriterListener,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects import graph
from ...dialects.graph import Emitter
from ...dialects.names import annotations_of, name_tensor, tensor_name
from ...dialects.types import dtype_of, shape_of, tensor_type
from ...support.dims import Size


def apply_patterns(module: ModuleOp, patterns: Sequence[RewritePattern]) -> bool:
    """Rewrites until nothing matches, erasing dead ops. Says whether anything changed.

    Ops that a pattern inserts inherit from the matched op, and a replacement takes its name.
    """
    pattern = _Inheriting(patterns)
    walker = _Walker(pattern, listener=pattern.listener, roots=_roots_of(patterns), erases=True)
    return walker.rewrite_module(module)


def apply_once(root: Operation, *patterns: RewritePattern, reverse: bool = False) -> None:
    """Applies the first matching pattern to each op inside `root`, in one walk in block order.

    It is the driver for patterns that carry out what an analysis has decided. New ops are not
    visited and inherit nothing, and dead ops stay.
    """
    first_match = _FirstMatch(patterns)
    walker = _Walker(
        first_match, apply_recursively=False, walk_reverse=reverse, roots=_roots_of(patterns)
    )
    for region in root.regions:
        walker.rewrite_region(region)


def _roots_of(patterns: Iterable[RewritePattern]) -> tuple[type[Operation], ...]:
    return tuple(_root_of(type(pattern)) for pattern in patterns)


@cache
def _root_of(pattern: type[RewritePattern]) -> type[Operation]:
    """The ops that a pattern can match: those that its `op_type_rewrite_pattern` names, or all."""
    method = pattern.match_and_rewrite
    # Only the function that the decorator defines has its code among the decorator's constants.
    is_typed = isfunction(method) and method.__code__ in op_type_rewrite_pattern.__code__.co_consts
    return getclosurevars(method).nonlocals["expected_type"] if is_typed else Operation


@dataclass(eq=False, repr=False)
class _Walker(PatternRewriteWalker):
    """A walker that, as MLIR's does, visits only the kinds of op at which a pattern is rooted."""

    roots: tuple[type[Operation], ...] = (Operation,)
    erases: bool = False
    """Whether the pattern erases dead ops, so that those without users are visited too."""

    def _populate_worklist(self, op: Operation | Region | Block) -> None:
        kinds: dict[type[Operation], bool] = {}
        for each in op.walk(reverse=not self.walk_reverse, region_first=True):
            if (is_root := kinds.get(type(each))) is None:
                is_root = kinds[type(each)] = isinstance(each, self.roots)
            if is_root or (self.erases and _is_dead(each)):
                self._worklist.push(each)


def _is_dead(op: Operation) -> bool:
    """`is_trivially_dead`, with a short cut for the many ops whose result is used."""
    for result in op.results:
        if result.first_use is not None:
            return False
    return is_trivially_dead(op)


class _FirstMatch(RewritePattern):
    """The first of some patterns that matches. It tries only those rooted at the op's kind."""

    def __init__(self, patterns: Sequence[RewritePattern]):
        self._patterns = patterns
        self._rooted: dict[type[Operation], list[RewritePattern]] = {}

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if (rooted := self._rooted.get(type(op))) is None:
            rooted = [x for x in self._patterns if isinstance(op, _root_of(type(x)))]
            self._rooted[type(op)] = rooted
        for pattern in rooted:
            pattern.match_and_rewrite(op, rewriter)
            if rewriter.has_done_action:
                return


class _Inheriting(RewritePattern):
    """Patterns whose new ops keep the location, annotations and name that xDSL would drop."""

    def __init__(self, patterns: Sequence[RewritePattern]):
        self._patterns = _FirstMatch(patterns)
        self._matched: Operation
        self.listener = PatternRewriterListener(
            operation_insertion_handler=[lambda new: inherit(new, self._matched)],
            operation_replacement_handler=[self._pass_name_on],
        )

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        self._matched = op
        if _is_dead(op):
            rewriter.erase(op)
        else:
            self._patterns.match_and_rewrite(op, rewriter)

    @staticmethod
    def _pass_name_on(old: Operation, results: Sequence[SSAValue | None]) -> None:
        if results and results[0] is not None:
            pass_name_on(old, results[0])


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


def emitter_at(point: InsertPoint, *stamps: Callable[[Operation], None]) -> Emitter:
    """An emitter at this point, which calls each of the `stamps` on every op that it inserts."""
    return Emitter(Builder(point, operation_insertion_handler=list(stamps)))


def emitter_for(origin: Operation, point: InsertPoint | None = None) -> Emitter:
    """An emitter of ops that inherit from `origin`, by default just before it."""
    return emitter_at(point or InsertPoint.before(origin), partial(inherit, old=origin))


def with_operands(
    op: graph.TensorOp, operands: Sequence[SSAValue], shape: Sequence[Size] | None = None
) -> graph.TensorOp:
    """A detached copy of the op on other operands. A view takes their element type."""
    dtype = dtype_of(operands[0] if isinstance(op, graph.ViewOp) else op.result)
    return type(op).create(
        operands=operands,
        result_types=[tensor_type(shape_of(op.result) if shape is None else shape, dtype)],
        properties=dict(op.properties),
        regions=[region.clone() for region in op.regions],
    )


def erase_dead(ops: Iterable[Operation]) -> None:
    """Erases those of the ops that have no uses and no effects, last first."""
    for op in reversed(list(ops)):
        if _is_dead(op):
            Rewriter.erase_op(op)
