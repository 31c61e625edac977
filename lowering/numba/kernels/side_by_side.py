"""The one launch for all the codelets of a compute set."""

from collections.abc import Sequence

from ....runtime.abi import WORKSPACE_NOTE
from ..source import STEP_PARAMETERS, Kernel, Launch

_OWNER = WORKSPACE_NOTE + 8
"""The offset in a workspace of the word that says whose the note is."""

_DISPATCH = Kernel(
    "side_by_side",
    STEP_PARAMETERS,
    f"""
    while vertex >= peek(args):
        vertex -= peek(args)
        args += 24 + 8 * peek(args + 8)
    if peek(workspace + {_OWNER}) != args:
        poke(workspace + {_OWNER}, args)
        poke(workspace + {WORKSPACE_NOTE}, 0)
    invoke(peek(args + 16), args + 24, vertex, workspace, errors)
    """,
)


def side_by_side(launches: Sequence[Launch]) -> Launch:
    """A launch whose vertices are those of all the given ones, in their order."""
    parts = ((x.vertices, len(x.arguments), x.kernel, *x.arguments) for x in launches)
    arguments = tuple(argument for part in parts for argument in part)
    return Launch(_DISPATCH, sum(launch.vertices for launch in launches), arguments)
