"""A decoder's loaded programs, which share its weights and its cache."""

from collections.abc import Sequence

import numpy as np

from ...runtime.executable import Executable
from ...runtime.memory import advise_huge_pages
from ...runtime.program import LoadedProgram
from ...runtime.requirements import MemoryRequirements, programs_bytes
from ...support.conventions.decoding import LOGITS, PLACES, POSITIONS, TOKENS, WANTED
from ...support.dtypes import Array
from .ranges import CacheRanges
from .sizing import CacheShape, Sizing


class DecoderPrograms:
    """The program for any tokens, and the faster one for a single token.

    The second is compiled only after the first token, unless there is a budget to make room in.
    """

    def __init__(self, sizing: Sizing, shape: CacheShape):
        self.shape, self.ranges = shape, CacheRanges(shape.capacity)
        self._model = model = sizing.model
        general, self._step_request = sizing.requests(shape)
        executables = compile_ahead(sizing, shape, is_lazy=True)
        self._is_step_left = model.budget.memory is None
        self._machine = model.new_machine(general.options)
        self._loaded: list[LoadedProgram] = []
        """The general program, and then any for a single token."""
        try:
            self._loaded += map(self._load, executables)
            with model.unchanged():
                self._loaded[0].make_resident()
        except BaseException:
            self.close()
            raise
        self._has_huge_pages = True
        self._advise(huge_pages=False)

    def expect(self, places: int) -> None:
        """Says how many places are in use. Huge pages pay once that is half of them."""
        if 2 * places >= self.shape.capacity and not self._has_huge_pages:
            self._advise(huge_pages=True)

    def run(
        self,
        tokens: Sequence[int],
        positions: Sequence[int],
        places: Sequence[int],
        wanted: Sequence[int],
    ) -> Array:
        """Appends the tokens to the cache, and returns the logits after the `wanted` ones."""
        program = self.load_step() if len(tokens) == len(wanted) == 1 else self._loaded[0]
        feed = {TOKENS: tokens, POSITIONS: positions, PLACES: places, WANTED: wanted}
        return program.run({name: np.array(x, np.int64) for name, x in feed.items()})[LOGITS]

    def load_step(self) -> LoadedProgram:
        """The program for a single token, which is compiled and loaded if it has not been."""
        if self._is_step_left:
            self._loaded.append(self._load(self._model.executable(self._step_request)))
            self._is_step_left = False
        return self._loaded[-1]

    def close(self) -> None:
        """Frees the weights and the cache at once, as the next programs need their room."""
        self._loaded.clear()
        self.ranges.clear()
        self._machine.close()
        self._model.budget.detach()

    def _load(self, executable: Executable) -> LoadedProgram:
        with self._model.unchanged():
            return self._machine.load(executable)

    def _advise(self, huge_pages: bool) -> None:
        self._has_huge_pages, general = huge_pages, self._loaded[0]
        for variable in general.executable.variables:
            if not variable.frozen and (array := general.variable(variable.name)) is not None:
                advise_huge_pages(array, huge_pages)


def compile_ahead(sizing: Sizing, shape: CacheShape, is_lazy: bool = False) -> list[Executable]:
    """The general program, and the one for a single token if that is of use.

    With `is_lazy` the second is left for later, unless a budget would have to make room for it.
    """
    model, (general, step) = sizing.model, sizing.requests(shape)
    with sizing.explaining():
        # One child answers for both before Numba needs its room, if the cache keeps the answers.
        is_early = model.folder is not None and model.budget.memory is not None
        if is_early and not uses_disk(model.compile(general).executable):
            model.compile(step)
        first = model.executable(general)
    if (capacity := model.budget.capacity) is None:
        return [first] if is_lazy else [first, model.executable(step)]
    if uses_disk(first):
        return [first]
    both = [first, model.executable(step)]
    needs = MemoryRequirements.together([*map(MemoryRequirements.of, both)])
    fits = needs.peak + programs_bytes(x.loaded_bytes for x in both) <= capacity
    # A cache on disk is another variable, so two programs share theirs only in memory.
    return both if fits and not uses_disk(both[1]) else [first]


def uses_disk(executable: Executable) -> bool:
    """Whether a run waits for the disk, so that no faster program would help."""
    return bool(executable.remote.members)
