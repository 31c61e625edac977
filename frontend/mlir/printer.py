"""The printer of IR text: xDSL's, with aliases for long placements."""

from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.printer import Printer
from xdsl.syntax_printer import SyntaxPrinter
from xdsl.targets.mlir import MLIRTarget

from ...dialects.graph import PlacementAttr


class _AliasPrinter(Printer):
    """A printer that writes an attribute's alias in its place, and notes those that it used."""

    @cached_property
    def aliased(self) -> dict[str, Attribute]:
        return {}

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, PlacementAttr) and (alias := attribute.alias):
            self.aliased[alias] = attribute
            self.print_string(f"#{alias}")
        else:
            super().print_attribute(attribute)


class _SyntaxAliasPrinter(_AliasPrinter, SyntaxPrinter):
    """The same printer, in colour."""


@dataclass(frozen=True)
class AliasTarget(MLIRTarget):
    """IR text that starts with the definitions of its aliases, in the order of their first use."""

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        printer = (_SyntaxAliasPrinter if self.syntax_highlight else _AliasPrinter)(
            body := StringIO(),
            print_generic_format=self.print_generic_format,
            print_properties_as_attributes=self.print_properties_as_attributes,
            print_debuginfo=self.print_debuginfo,
        )
        printer.print_op(module)
        printer.print_metadata(ctx.loaded_dialects)
        output.writelines(f"#{alias} = {value}\n" for alias, value in printer.aliased.items())
        output.write(f"{body.getvalue()}\n\n")


def print_module(module: ModuleOp) -> str:
    AliasTarget().emit(Context(), module, text := StringIO())
    return text.getvalue().removesuffix("\n")
