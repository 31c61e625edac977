"""A module at any level as a graph in Graphviz's DOT language."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from itertools import count

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import MemoryEffectKind

from ...dialects.graph.placement import placement_of
from ...dialects.interfaces import HasEffects
from ...dialects.module import symbols_of
from ...dialects.names import from_ir, tensor_name

_LONGEST_LINE = 200
_PHASE_STYLE = 'style=filled fillcolor="#e8f0fe"'
_DEVICE_STYLE = 'style="filled,dashed" fillcolor="#fef7e0"'


def dot_text(module: ModuleOp) -> str:
    drawing = _Drawing()
    with drawing.group("digraph module"):
        drawing.add("node [shape=box style=filled fillcolor=white]")
        drawing.block(module.body.block)
        drawing.edges(module)
    return "\n".join(drawing.lines)


class _Drawing:
    """A node for each op and block argument, and a cluster for each region, phase and device."""

    def __init__(self):
        self.lines: list[str] = []
        self._depth, self._numbers = 0, count()
        self._nodes: dict[Operation | SSAValue, str] = {}

    def add(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextmanager
    def group(self, opening: str) -> Generator[None]:
        self.add(f"{opening} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    @contextmanager
    def _cluster(self, title: str | None, style: str = "style=rounded") -> Generator[None]:
        if title is None:
            yield
            return
        with self.group(f"subgraph cluster_{next(self._numbers)}"):
            self.add(f"graph [label={_quoted([title])} labeljust=l {style}]")
            yield

    def _node(self, key: Operation | SSAValue, lines: Iterable[str], style: str = "") -> None:
        self._nodes[key] = f"n{next(self._numbers)}"
        self.add(f"{self._nodes[key]} [label={_quoted(lines)}{style}]")

    def block(self, block: Block) -> None:
        for argument in block.args:
            name = f"%{argument.name_hint or f'arg{argument.index}'}"
            self._node(argument, [name, str(argument.type)], " shape=ellipse")
        parent = block.parent_op()
        outer = parent and placement_of(parent)
        groups: dict[str | None, dict[str | None, list[Operation]]] = {}
        for op in block.ops:
            at = placement_of(op)
            phase = None if at.phase in (None, outer and outer.phase) else f"phase {at.phase}"
            device = None if at.device in (None, outer and outer.device) else f"device {at.device}"
            groups.setdefault(phase, {}).setdefault(device, []).append(op)
        for phase, devices in groups.items():
            with self._cluster(phase, _PHASE_STYLE):
                for device, ops in devices.items():
                    with self._cluster(device, _DEVICE_STYLE):
                        for op in ops:
                            self._op(op)

    def _op(self, op: Operation) -> None:
        with self._cluster("" if op.regions else None):
            self._node(op, _description(op), " penwidth=2" if op.regions else "")
            for number, region in enumerate(op.regions):
                with self._cluster(f"region {number}" if len(op.regions) > 1 else None):
                    for block in region.blocks:
                        self.block(block)

    def edges(self, module: ModuleOp) -> None:
        """Solid from a value to its reader, red from a writer to memory, dashed from a symbol."""
        symbols = symbols_of(module)
        for op in module.body.walk():
            node, effects = self._nodes[op], op.effects() if isinstance(op, HasEffects) else ()
            written = {x.value for x in effects if x.kind is MemoryEffectKind.WRITE}
            for value in op.operands:
                source = self._nodes.get(
                    value.owner if isinstance(value.owner, Operation) else value
                )
                # An in-place op's result carries its write on.
                if source and value in written and not op.results:
                    self.add(f"{node} -> {source} [color=red]")
                elif source:
                    self.add(f"{source} -> {node}")
            for reference in op.properties.values():
                if isinstance(reference, SymbolRefAttr) and (
                    symbol := symbols.get(reference.root_reference.data)
                ):
                    self.add(f"{self._nodes[symbol]} -> {node} [style=dashed]")


def _description(op: Operation) -> list[str]:
    """The op's kind, its names, and the types of its results."""
    names = [
        f"@{from_ir(text)}" if key == "sym_name" else from_ir(text)
        for key, text in op.properties.items()
        if isinstance(text, StringAttr) and key != "sym_visibility"
    ]
    hints = [f"%{result.name_hint}" for result in op.results if result.name_hint]
    names += [name] if (name := tensor_name(op)) else [] if names else hints
    return [op.name, *dict.fromkeys(names), *map(str, op.result_types)]


def _quoted(lines: Iterable[str]) -> str:
    """The lines as a DOT string, in which Graphviz finds no escape and no entity of the user's."""
    shown: list[str] = []
    for line in lines:
        short = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
        text = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in short)
        shown.append(text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;"))
    return '"' + "\\n".join(shown) + '"'
