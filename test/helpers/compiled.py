"""Compiles and runs a module as it stands, without the optimising passes."""

from xdsl.parser import Parser

from abele.compiler.pipeline import LOWERING
from abele.dialects.registry import new_context
from abele.lowering.numba import emit
from abele.runtime.cache import Cache
from abele.runtime.machine import Machine


def parse(text):
    return Parser(new_context(), text).parse_module()


def lowered(module):
    module = parse(module) if isinstance(module, str) else module.clone()
    for item in LOWERING:
        item.apply(new_context(), module)
    return module


def compiled(module, target=None):
    return emit(lowered(module), target).compile(Cache())


def load(module, threads=2, target=None):
    return Machine(threads).load(compiled(module, target))
