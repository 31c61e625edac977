"""The op interfaces that the analyses rely on, in all dialects: effects, views and overwriting."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation, prop_def, traits_def
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, Resource

from .dims import SizeProperty
from .names import from_ir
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


class InstanceEffects(MemoryEffect):
    """The trait that gives xDSL's CSE and DCE the effects of each `HasEffects` op."""

    @classmethod
    def get_effects(cls, op: Operation) -> frozenset[EffectInstance]:
        assert isinstance(op, HasEffects)
        return frozenset(op.effects())


class HasEffects(IRDLOperation, ABC):
    """An op whose memory effects depend on its operands and properties."""

    traits = traits_def(InstanceEffects())
    custom_directives = (*DIRECTIVES, SizeProperty)

    def effects(self) -> Iterable[EffectInstance]:
        return ()


class HasStream(HasEffects, ABC):
    """An op, at either level, on one of the program's named inputs or outputs."""

    IS_INPUT: ClassVar[bool]

    stream = prop_def(StringAttr)

    @property
    def stream_name(self) -> str:
        return from_ir(self.stream)

    @property
    def resource(self) -> StreamResource:
        return StreamResource(self.stream_name, self.IS_INPUT)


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
