"""The attributes and symbols of a module. With its ops, they are a compilation's whole state."""

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation
from xdsl.utils.hints import isa

from ..support.errors import ModelError
from .names import from_ir, to_ir
from .syntax import integer

FORMAT_VERSION = 1
MAIN = "main"

FORMAT = "abele.format"
PASSES = "abele.passes"
SOURCE = "abele.source"


def new_module(source: str | None = None) -> ModuleOp:
    """An empty module. Given a `source`, it stands for that ONNX file until it is imported."""
    attributes: dict[str, Attribute] = {FORMAT: integer(FORMAT_VERSION)}
    if source is not None:
        attributes[SOURCE] = to_ir(source)
    return ModuleOp([], attributes)


def source_of(module: ModuleOp) -> str | None:
    source = module.attributes.get(SOURCE)
    return from_ir(source) if isinstance(source, StringAttr) else None


def take_source(module: ModuleOp) -> str | None:
    """Removes the module's source attribute, and returns the path that it held."""
    source = source_of(module)
    module.attributes.pop(SOURCE, None)
    return source


def check_format(module: ModuleOp) -> None:
    version = module.attributes.get(FORMAT, integer(FORMAT_VERSION))
    if not isa(version, IntegerAttr) or version.value.data != FORMAT_VERSION:
        raise ModelError(
            f"the IR has format {version}, and this abele reads format {FORMAT_VERSION}; "
            "upgrade abele"
        )


def passes_done(module: ModuleOp) -> list[str]:
    done = module.attributes.get(PASSES)
    return [name.data for name in done] if isa(done, ArrayAttr[StringAttr]) else []


def states_format(module: ModuleOp) -> bool:
    """Whether abele made the module. Hand-written IR is bare, and states no format."""
    return FORMAT in module.attributes


def record_pass(module: ModuleOp, name: str) -> None:
    """Notes that a pass has run. Hand-written IR is left bare."""
    if states_format(module):
        names = [*passes_done(module), name]
        module.attributes[PASSES] = ArrayAttr(StringAttr(name) for name in names)


@contextmanager
def unrecorded_passes(module: ModuleOp) -> Generator[None]:
    """Hides the module's list of passes, which grows even if a pass changes nothing."""
    whole = module.attributes
    module.attributes = {name: value for name, value in whole.items() if name != PASSES}
    try:
        yield
    finally:
        module.attributes = whole


def symbols_of(module: ModuleOp) -> dict[str, Operation]:
    """Every symbol by its name in the IR. xDSL's own lookup scans the module each time."""
    named = ((op.get_attr_or_prop("sym_name"), op) for op in module.ops)
    return {name.data: op for name, op in named if isinstance(name, StringAttr)}


def functions_of(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp) and not op.is_declaration]


def entry_of(module: ModuleOp) -> FuncOp | None:
    """The function that a run executes: `@main`, or else the only public one."""
    functions = functions_of(module)
    named = [function for function in functions if function.sym_name.data == MAIN]
    public = [f for f in functions if f.sym_visibility != StringAttr("private")]
    candidates = named or public
    return candidates[0] if len(candidates) == 1 else None
