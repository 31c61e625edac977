"""Runs a model on a file's texts in batches of similar length, and writes rows in their order."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ....protocol.feeds import ArrayType, Shapes
from ....support.dtypes import INT64, Array, StaticShape
from ....support.errors import InputError
from ....support.messages import shape_text
from ....support.sizes import ceil_div
from ...programs import ProgramCache
from ..examples import DEFAULT_BATCH_SIZE, check_batch_size
from ..writing import ArrayWriter
from .inputs import IDS, MASK
from .tokens import MOST_SORTED_BATCHES, TokenFile


class TextBatches:
    """The feeds of one `abele run` on text.

    An axis of an output that follows the length gets the file's longest, and zeros past each text.
    """

    def __init__(self, file: TokenFile, batch_size: int | None):
        self._file, self._inputs, self._tally = file, file.inputs, file.tally
        check_batch_size(batch_size, fixed := file.inputs.fixed_rows)
        self._size = fixed or min(batch_size or DEFAULT_BATCH_SIZE, self._tally.texts)
        left = 0 if fixed else self._tally.texts % self._size
        self.sizes = [self._size, left] if left else [self._size]
        """The rows of a full batch, and of the last one if that is short."""
        self.shapes = self.shapes_of(self._size)
        """The largest shapes."""

    def __len__(self) -> int:
        return ceil_div(self._tally.texts, self._size)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return (self._feed(self._file.tokens(texts)) for texts in self._batches())

    def bounds(self) -> dict[str, tuple[int, int]]:
        return self._inputs.bounds(self._tally.longest)

    def types_of(self, rows: int) -> dict[str, ArrayType]:
        return self._inputs.types(rows, self._tally.longest)

    def shapes_of(self, rows: int) -> Shapes:
        return self._inputs.shapes(rows, self._tally.longest)

    def small_arrays(self) -> dict[str, Array]:
        """The inputs of a largest batch."""
        return self._blank(self._tally.longest)

    def added_arrays(self, names: Sequence[str], output: Path) -> list[str]:
        """The mask, if an output may have a row for each token and the file can hold both."""
        ranks = {info.name: len(info.shape or ()) for info in self._inputs.results}
        has_lengths = any(ranks.get(name) not in (1, 2) for name in names)
        is_wanted = has_lengths and MASK not in names and output.suffix.lower() != ".npy"
        return [MASK] * is_wanted

    def run(self, programs: ProgramCache, writer: ArrayWriter) -> Iterator[None]:
        """Runs each batch, writes its rows, and yields."""
        most = self._output_shapes(programs, self._tally.longest)
        least = self._output_shapes(programs, self._tally.shortest)
        width = self._inputs.fixed_length or self._tally.longest
        for texts in self._batches():
            tokens = self._file.tokens(texts)
            outputs = programs.run(feed := self._feed(tokens))
            for name, array in outputs.items():
                sizes = zip(array.shape, least[name], most[name], strict=True)
                # Those that are as long as the batch end where their text does.
                follows = [n == feed[IDS].shape[1] and low != high for n, low, high in sizes][1:]
                ends = ([slice(len(x) if y else None) for y in follows] for x in tokens)
                rows = [array[(n, *end, ...)] for n, end in enumerate(ends)]
                writer.place(name, (self._tally.texts, *most[name][1:]), texts, rows)
                del array, rows
            if MASK in writer.names and MASK not in outputs:
                ones = [np.ones(len(x), INT64) for x in tokens]
                writer.place(MASK, (self._tally.texts, width), texts, ones)
            # The budget has room for one batch at a time.
            del feed, outputs
            yield

    def _batches(self) -> Iterator[list[int]]:
        width = self._size * MOST_SORTED_BATCHES
        for first in range(0, self._tally.texts, width):
            texts = self._file.by_length(range(self._tally.texts)[first : first + width])
            yield from (texts[n : n + self._size] for n in range(0, len(texts), self._size))

    def _feed(self, tokens: list[Array]) -> dict[str, Array]:
        # A model that fixes its batch size gets copies, whose results are dropped.
        copies = tokens[-1:] * ((self._inputs.fixed_rows or 0) - len(tokens))
        return self._inputs.feed(tokens + copies, self._tally.pad or 0)

    def _blank(self, length: int) -> dict[str, Array]:
        return self._feed([np.zeros(length, INT64)] * self._size)

    def _output_shapes(self, programs: ProgramCache, length: int) -> dict[str, StaticShape]:
        """The outputs' shapes for a full batch of this length."""
        found = programs.specialize(self._blank(length))
        shapes = {x.name: found.shape_of(x) for x in found.program.executable.outputs}
        for name, shape in shapes.items():
            if shape[:1] != (self._size,):
                raise InputError(
                    f"output {name!r} has shape {shape_text(shape)} for {self._size} texts, so its "
                    "first axis does not count them; --fetch the outputs that you need"
                )
        return shapes
