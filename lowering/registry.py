"""Every pass of this folder."""

from ..passes.base import Pass

PASSES: tuple[type[Pass], ...] = ()
