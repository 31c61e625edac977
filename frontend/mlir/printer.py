"""The printer of IR text: xDSL's, with aliases for long placements and for open sizes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from itertools import count
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.printer import Printer
from xdsl.syntax_printer import SyntaxPrinter
from xdsl.targets.mlir import MLIRTarget

from ...dialects.graph import DimsAttr, PlacementAttr


class _AliasPrinter(Printer):
    """A printer that writes an attribute's alias in its place, and notes those that it used."""

    @cached_property
    def aliased(self) -> dict[Attribute, str]:
        return {}

    @cached_property
    def _numbers(self) -> Iterator[int]:
        return count()

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, DimsAttr) and attribute not in self.aliased:
            self.aliased[attribute] = f"dims{next(self._numbers) or ''}"
        elif isinstance(attribute, PlacementAttr) and (alias := attribute.alias):
            self.aliased[attribute] = alias
        if isinstance(attribute, DimsAttr | PlacementAttr) and attribute in self.aliased:
            self.print_string(f"#{self.aliased[attribute]}")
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
        output.writelines(f"#{alias} = {value}\n" for value, alias in printer.aliased.items())
        output.write(f"{body.getvalue()}\n\n")


def print_module(module: ModuleOp) -> str:
    AliasTarget().emit(Context(), module, text := StringIO())
    return text.getvalue().removesuffix("\n")
