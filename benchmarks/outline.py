"""Times `graph-outline` on long programs, from the most regular to the least.

Given models from `export_models.py`, it also compares their tile IR with outlining off and on.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint

import abele
from abele.compiler.pipeline import passes_for
from abele.dialects import exchange, graph, tile
from abele.dialects.module import MAIN, functions_of, symbols_of
from abele.dialects.types import tensor_type
from abele.frontend.opening import open_source
from abele.passes.analysis import initializers_of
from abele.passes.outline.outline import OutlinePass
from abele.protocol.request import CompileRequest
from abele.support.dtypes import FLOAT32

KINDS = (graph.MatmulOp, graph.AddOp, graph.MulOp, graph.SubOp)

Step = tuple[int, int]
"""An op's kind, and how far back its second operand lies. Its first is the latest value."""


def noise(count: int, reach: int = 1) -> list[Step]:
    rng = random.Random(count)
    return [(rng.randrange(len(KINDS)), rng.randint(1, reach)) for _ in range(count)]


def fibonacci(count: int) -> list[Step]:
    shorter, longer = [(0, 1)], [(0, 1), (1, 1)]
    while len(longer) < count:
        shorter, longer = longer, longer + shorter
    return longer


def many_lengths(count: int) -> list[Step]:
    """Each length from 1 on repeats once, which is the most that the search can be made to try."""
    steps: list[Step] = []
    length = 0
    while len(steps) < count:
        steps += 2 * noise(length := length + 1, reach=3)
    return steps


PROGRAMS: dict[str, Callable[[int], list[Step]]] = {
    "one op": lambda count: [(0, 1)] * count,
    "layers of 50 ops": lambda count: noise(50, reach=8) * (count // 50 + 1),
    "four equal parts": lambda count: noise(count // 4 + 1, reach=8) * 4,
    "Fibonacci word": fibonacci,
    "Thue-Morse word": lambda count: [(n.bit_count() % 2, 1) for n in range(count)],
    "many lengths": many_lengths,
    "random ops": noise,
    "one op, random wiring": lambda count: [(0, back) for _, back in noise(count, reach=8)],
}


def module_of(steps: Iterable[Step]) -> ModuleOp:
    main = func.FuncOp(MAIN, ((), ()))
    builder = Builder(InsertPoint.at_end(main.body.block))
    values = [builder.insert(exchange.HostLoadOp("x", tensor_type((4, 4), FLOAT32))).result]
    for kind, back in steps:
        values.append(
            builder.insert(KINDS[kind](values[-1], values[-min(back, len(values))])).result
        )
    builder.insert(exchange.HostStoreOp("y", values[-1]))
    builder.insert(func.ReturnOp())
    return ModuleOp([main])


def executed(function: func.FuncOp, symbols: dict[str, Operation]) -> Counter[str]:
    """How often each kind of step runs, through all calls."""
    steps = Counter[str]()
    for op in function.walk():
        if isinstance(op, tile.CallOp):
            steps += executed(symbols[op.callee.root_reference.data], symbols)
        elif isinstance(op, tile.ComputeSetOp | tile.CopyOp):
            steps[op.name] += 1
    return steps


def tile_figures(path: Path, outline: bool) -> list[int]:
    source = open_source(path)
    shapes = {name: x.shape for name, x in np.load(path.with_suffix(".inputs.npz")).items()}
    passes = passes_for(source, CompileRequest(shapes, abele.Options(outline=outline)))
    module = source.transformed(passes)
    symbols, initializers = symbols_of(module), initializers_of(module)
    ops = (
        op for f in functions_of(module) if f.sym_name.data not in initializers for op in f.walk()
    )
    calls = Counter(op.callee for op in symbols[MAIN].walk() if isinstance(op, tile.CallOp))
    steps = executed(symbols[MAIN], symbols)
    return [
        sum(isinstance(op, tile.ComputeSetOp) for op in ops),
        steps[tile.ComputeSetOp.name],
        steps[tile.CopyOp.name],
        max(calls.values(), default=0),
    ]


def compare_models(paths: list[Path]) -> None:
    print(
        "| Model, off / on | Compute sets in the IR | Executed | Copies | Calls of one function |"
    )
    print("|---|--:|--:|--:|--:|")
    for path in paths:
        pairs = zip(tile_figures(path, False), tile_figures(path, True), strict=True)
        print(f"| {path.stem} | {' | '.join(f'{off} / {on}' for off, on in pairs)} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--ops", type=int, default=20_000)
    parser.add_argument("--threshold", type=float, default=OutlinePass().threshold)
    arguments = parser.parse_args()
    if arguments.models:
        compare_models(arguments.models)
    print("| Program | Seconds | Functions | Ops left |\n|---|--:|--:|--:|")
    for name, steps in PROGRAMS.items():
        module = module_of(steps(arguments.ops)[: arguments.ops])
        start = time.perf_counter()
        OutlinePass(arguments.threshold).rewrite(module)
        seconds, functions = time.perf_counter() - start, functions_of(module)
        left = sum(len(function.body.block.ops) for function in functions)
        print(f"| {name} | {seconds:.1f} | {len(functions) - 1} | {left} |", flush=True)


if __name__ == "__main__":
    main()
