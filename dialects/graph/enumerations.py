"""The enumerations that ops take as properties: combiners and predicates."""

from enum import auto

from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.str_enum import StrEnum

from ..syntax import require


class Combiner(StrEnum):
    """The operation that reduces several elements to one. `max` and `min` propagate NaN."""

    SUM = auto()
    MEAN = auto()
    PROD = auto()
    MAX = auto()
    MIN = auto()
    REPLACE = auto()


REDUCE_COMBINERS = tuple(each for each in Combiner if each != Combiner.REPLACE)
SCATTER_COMBINERS = tuple(each for each in Combiner if each != Combiner.MEAN)


@irdl_attr_definition
class CombinerAttr(EnumAttribute[Combiner], SpacedOpaqueSyntaxAttribute):
    """A reduction's operation: `sum`, `mean`, `prod`, `max`, `min` or `replace`.

    Example:
        %y = graph.reduce mean %x [0] : tensor<4xf32> -> tensor<1xf32>
    """

    name = "graph.combiner"

    def check(self, *allowed: Combiner) -> None:
        require(self.data in allowed, f"the combiner must be {' or '.join(allowed)}", self.data)


class Predicate(StrEnum):
    """A comparison. With a NaN on either side only `ne` holds."""

    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()


@irdl_attr_definition
class PredicateAttr(EnumAttribute[Predicate], SpacedOpaqueSyntaxAttribute):
    """A comparison: `eq`, `ne`, `lt`, `le`, `gt` or `ge`.

    Example:
        %nan = graph.compare ne %x, %x : tensor<4xf32>, tensor<4xf32> -> tensor<4xi1>
    """

    name = "graph.predicate"
