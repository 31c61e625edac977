"""All that a session asks of the compiler. Answers are plain data, which a child can give."""

import gc
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..frontend.mlir.inspection import first_value_of
from ..protocol.feeds import Shapes
from ..protocol.model_files import ModelFiles
from ..protocol.options import Options
from ..protocol.request import Recipe
from ..protocol.reserves import COMPILER, compiler_bytes, region_bytes
from ..protocol.results import ScheduledOp, Survey, Timeline
from ..protocol.signature import Signature
from ..runtime.cores import usable_cores
from ..runtime.executable import Executable, Variable
from ..runtime.process_memory import resident_bytes
from ..runtime.requirements import MemoryRequirements, largest_tensor
from ..support.dtypes import Array
from ..support.errors import DoesNotFit
from . import driver
from .pipeline import pipeline_text
from .simulate import rehearse
from .sources import Origin, Source, open_source
from .training_info import survey


class Compiler:
    def __init__(self, origin: Origin, is_ir: bool = False, is_child: bool = False):
        """A path need not end in `.mlir` if `is_ir` says that it holds IR."""
        self._origin, self._is_ir, self._is_child = origin, is_ir, is_child

    @cached_property
    def source(self) -> Source:
        return open_source(self._origin, self._is_ir)

    def describe(self, fetch: Sequence[str]) -> tuple[Signature, list[str]]:
        """The signature, and every file that the results depend on."""
        # What is fetched may not depend on the ops that are unsupported.
        if not fetch:
            self.source.check_supported()
        return self.source.signature, self.source.files

    def is_onnx(self) -> bool:
        return self.source.is_onnx

    def graph_text(self) -> str:
        return self.source.graph_text()

    def weights(self) -> dict[str, Variable]:
        """Where each weight's first value lies."""
        return {
            name: Variable(name, weight.shape, weight.dtype, 0, True, first_value_of(weight.source))
            for name, weight in self.source.weights.items()
        }

    def with_known_inputs(
        self, shapes: Shapes, fetch: Sequence[str], arrays: Mapping[str, Array]
    ) -> Shapes:
        return self.source.with_known_inputs(shapes, fetch, arrays)

    def survey(self, shapes: Shapes | None, options: Options, recipe: Recipe) -> Survey | None:
        return survey(self.source, shapes, options, recipe.training)

    def build(
        self, shapes: Shapes, fetch: Sequence[str], options: Options, recipe: Recipe | None
    ) -> tuple[Executable, list[bytes]]:
        """An executable that lacks the kernels which the cache does, and an order for each."""
        jobs: list[bytes] = []
        return self._build(shapes, fetch, options, recipe, jobs)[1], jobs

    def rehearse(
        self, shapes: Shapes, fetch: Sequence[str], options: Options, recipe: Recipe | None
    ) -> tuple[Executable, list[bytes], Timeline]:
        module, executable = self._build(shapes, fetch, options, recipe, jobs := list[bytes]())
        cores = usable_cores()
        threads = min(options.threads or cores, cores)
        return executable, jobs, rehearse(module, threads, overlaps=threads < cores)

    def pipeline_text(
        self, shapes: Shapes, fetch: Sequence[str], options: Options, recipe: Recipe | None
    ) -> str:
        training = recipe and recipe.training
        return pipeline_text(driver.planned_passes(self.source, shapes, fetch, options, training))

    def ir(self, shapes: Shapes, options: Options, recipe: Recipe | None, after: str | None) -> str:
        return driver.ir_after(self.source, shapes, options, after, recipe and recipe.training)

    def schedule(
        self, shapes: Shapes, options: Options, recipe: Recipe | None
    ) -> list[ScheduledOp]:
        return driver.schedule(self.source, shapes, options, recipe and recipe.training)

    def export(self, new: Mapping[str, int], data_name: str) -> ModelFiles:
        return self.source.export(new, data_name)

    def _build(
        self,
        shapes: Shapes,
        fetch: Sequence[str],
        options: Options,
        recipe: Recipe | None,
        jobs: list[bytes],
    ) -> tuple[ModuleOp, Executable]:
        training = recipe and recipe.training
        try:
            module, executable = driver.build(self.source, shapes, fetch, options, training, jobs)
        except DoesNotFit as misfit:
            raise DoesNotFit(*max((misfit.least, misfit.tensor), self._outgrown())) from None
        # IR that is past the planner has its memory settled already.
        need = max(
            (MemoryRequirements.of(executable).peak, largest_tensor(executable)), self._outgrown()
        )
        if (room := region_bytes(options)) is not None and need[0] > room:
            raise DoesNotFit(*need)
        return module, replace(executable, compiler_bytes=self._outgrown()[0])

    def _outgrown(self) -> tuple[int, str]:
        """The room that this process has shown that it needs, beyond its allowance or else 0."""
        size = compiler_bytes(resident_bytes(peak=True)) if self._is_child else COMPILER
        return size if size > COMPILER else 0, ""


def answer(path: Path, is_ir: bool, question: str, *arguments: object) -> Any:
    """What a child process is started for."""
    # The collector would otherwise walk the libraries and the IR over and over.
    gc.freeze()
    gc.set_threshold(20_000)
    return getattr(Compiler(path, is_ir, is_child=True), question)(*arguments)
