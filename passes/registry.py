"""Every pass of this folder."""

from .base import Pass

PASSES: tuple[type[Pass], ...] = ()
