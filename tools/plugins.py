"""The ops and passes of abele's plugins as an xDSL plugin, so that `xdsl-opt` knows them too."""

from ..dialects.plugins import registered_universe

UNIVERSE = registered_universe()
