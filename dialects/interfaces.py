"""The op interfaces that the analyses rely on, in all dialects: effects, views and overwriting."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, Resource

from .dims import SizeProperty
from .strided import Layout
from .syntax import DIRECTIVES


@dataclass(frozen=True)
class StreamResource(Resource):
    """One of the program's inputs or outputs, as the target of a memory effect."""

    stream: str
    is_input: bool

    def name(self) -> str:
        return f"{'input' if self.is_input else 'output'} {self.stream!r}"


def reads(target: SSAValue | SymbolRefAttr) -> EffectInstance:
    return EffectInstance(MemoryEffectKind.READ, target)


def writes(target: SSAValue | SymbolRefAttr) -> EffectInstance:
    return EffectInstance(MemoryEffectKind.WRITE, target)


class HasEffects(IRDLOperation, ABC):
    """An op whose effects depend on its operands and properties. It needs `InstanceEffects`."""

    custom_directives = (*DIRECTIVES, SizeProperty)

    def effects(self) -> Iterable[EffectInstance]:
        return ()


class InstanceEffects(MemoryEffect):
    """The trait that gives xDSL's CSE and DCE the effects of each `HasEffects` op."""

    @classmethod
    def get_effects(cls, op: Operation) -> frozenset[EffectInstance]:
        assert isinstance(op, HasEffects)
        return frozenset(op.effects())


class ViewLike(IRDLOperation, ABC):
    """An op whose result is elements of its first operand, rearranged but not copied."""

    @abstractmethod
    def view(self, source: Layout) -> Layout | None:
        """The result's layout, given the operand's, or None if strides cannot express it."""


class Modifier(HasEffects, ABC):
    """An op that may write its one result over an operand.

    The result is then an alias of that operand, and not a copy: later writes show through it.
    """

    @property
    @abstractmethod
    def overwritten(self) -> int | None:
        """The position of the operand that this instance writes, if it works in place."""


def overwritten_by(op: object) -> SSAValue | None:
    """The operand that the op writes its result over, if it works in place."""
    if isinstance(op, Modifier) and (position := op.overwritten) is not None:
        return op.operands[position]
    return None
