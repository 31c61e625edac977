"""Sizes that are known only at run time: expressions of bounded symbols.

A `Size` is an `int` or a `Dim`, and Python's operators serve both.

- `==` means "equal at all sizes", so `!=` proves nothing. `decide` proves one side or raises.
- `<` and `int()` answer for the whole range, or raise `Undecided`.
- To choose what is fast, ask `upper`. To know what is right, ask `surely`.
"""

from .algebra import Atom as Atom
from .algebra import Compound as Compound
from .algebra import Dim as Dim
from .algebra import Operator as Operator
from .algebra import Size as Size
from .algebra import Symbol as Symbol
from .algebra import Undecided as Undecided
from .algebra import at_most as at_most
from .algebra import decide as decide
from .algebra import exactly as exactly
from .algebra import greatest as greatest
from .algebra import is_static as is_static
from .algebra import least as least
from .algebra import lower as lower
from .algebra import multiple_of as multiple_of
from .algebra import pick as pick
from .algebra import surely as surely
from .algebra import symbol as symbol
from .algebra import upper as upper
from .solving import ShapeSolver as ShapeSolver
from .solving import Solution as Solution
from .solving import as_line as as_line
from .solving import shapes_at as shapes_at
from .span import Span as Span
from .substitution import evaluate as evaluate
from .substitution import substitute as substitute
from .substitution import surely_unless_empty as surely_unless_empty
from .substitution import symbols_in as symbols_in
