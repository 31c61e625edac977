"""abele as an xDSL plugin: with abele installed, `xdsl-opt` knows its dialects and passes."""

from xdsl.universe import Universe

UNIVERSE = Universe()
