"""The bases of transfers and collectives: a start op queues work, and a later op waits for it.

Each of the two kinds has a thread of its own, which serves one queue in order while steps go on.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import SSAValue
from xdsl.irdl import var_operand_def
from xdsl.traits import EffectInstance, MemoryEffectKind

from ..interfaces import HasEffects
from ..syntax import OPERAND_TYPES

NEEDS_WAITS = "needs_waits"
"""The attribute of a function whose waits `tile-insert-waits` has yet to place. It cannot run."""


class AsyncStartOp(HasEffects, ABC):
    """An op that queues work on some memory. The same block must wait for it."""

    @property
    @abstractmethod
    def memories(self) -> Sequence[SSAValue]:
        """The operands that stay in use until the wait, which names them."""

    @property
    @abstractmethod
    def filled(self) -> SSAValue | None:
        """The one of the `memories` that is written, if any."""


class AsyncWaitOp(HasEffects, ABC):
    """An op that waits for the oldest starts of its block, whose memories it names in order."""

    START: ClassVar[type[AsyncStartOp]]
    """The kind of op that it waits for."""

    memories = var_operand_def(MemRefType)
    assembly_format = f"$memories {OPERAND_TYPES}"

    def __init__(self, memories: Sequence[SSAValue]):
        super().__init__(operands=[memories])

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of starts that it waits for."""

    def effects(self) -> Iterable[EffectInstance]:
        # It changes no memory, but it must stay, and stay in its place.
        yield EffectInstance(MemoryEffectKind.FREE)
