"""Texts as training data, in batches of similar length."""

import zlib
from collections.abc import Mapping

import numpy as np

from ....protocol.feeds import ArrayType, Shapes
from ....support.conventions.training import IGNORED_LABEL, LABELS
from ....support.dtypes import FLOAT32, INT64, Array, DType, StaticShape
from ..examples import Examples
from .inputs import IDS, padded
from .prediction import Prediction
from .tokens import MOST_SORTED_BATCHES, TokenFile

_LEAST_SORTED_BATCHES = 8


class TextExamples(Examples):
    """A data set of texts. A batch is padded to its longest text, and `shapes` are the largest.

    Each window of an epoch's batches is sorted by length, and its batches are then shuffled, as in
    torchtext's bucketing. An epoch's last short batch takes no part in that.
    """

    def __init__(
        self,
        file: TokenFile,
        batch_size: int | None,
        seed: int | None = None,
        rank: int = 0,
        replicas: int = 1,
        keeps_order: bool = False,
    ):
        """Divides the texts. Even without a `seed` they are sorted, unless it `keeps_order`."""
        self._file, self._keeps_order, self.notes = file, keeps_order, list(file.tally.notes)
        self._label_type = FLOAT32 if file.predicts is Prediction.NUMBER else INT64
        self._window: tuple[tuple[int, int], list[int]] | None = None
        """The latest window's epoch and first position, and its texts."""
        rows, fixed = file.tally.texts, file.inputs.fixed_rows
        super().__init__(file, rows, fixed, batch_size, seed, rank, replicas)

    def bounds(self) -> dict[str, tuple[int, int]]:
        return self._file.inputs.bounds(self._file.tally.longest)

    def types_of(self, rows: int) -> dict[str, ArrayType]:
        types = self._file.inputs.types(rows, self._file.tally.longest)
        return types | {LABELS: ArrayType(self._labels_for(types[IDS].shape), self._label_type)}

    def shapes_of(self, rows: int) -> Shapes:
        return self._file.inputs.shapes(rows, self._file.tally.longest)

    def label_shape(self, loss: str) -> StaticShape:
        is_per_token = self._file.predicts is Prediction.NEXT_TOKEN
        return self.types_of(1)[LABELS].shape[1:] if is_per_token else ()

    def take_as(self, dtypes: Mapping[str, DType]) -> None:
        self._label_type = dtypes.get(LABELS, self._label_type)

    def checksum(self) -> str:
        return f"{zlib.crc32(ascii(self._file.checksums()).encode()):08x}"

    def description(self) -> str:
        tally = self._file.tally
        cut = f", cut to {tally.limit:,}," if tally.cut else ""
        return f"{tally.texts:,} texts{cut} of {tally.tokens:,} tokens"

    def _feed(self, epoch: int, positions: range) -> dict[str, Array]:
        texts, file = self._texts_at(epoch, positions), self._file
        feed = file.inputs.feed(file.tokens(texts), file.tally.pad or 0)
        shape = self._labels_for(feed[IDS].shape)
        labels = padded(file.labels(texts), (*shape, 1)[:2], self._label_type, IGNORED_LABEL)
        return feed | {LABELS: labels.reshape(shape)}

    def _labels_for(self, tokens: StaticShape) -> StaticShape:
        """The shape of the labels for tokens of this shape."""
        shapes = {Prediction.NEXT_TOKEN: tokens, Prediction.NUMBER: (tokens[0], 1)}
        return shapes.get(self._file.predicts, tokens[:1])

    def _texts_at(self, epoch: int, positions: range) -> list[int]:
        size, full = self.batch_size, self.rows // self.batch_size
        if self._keeps_order or positions.start >= full * size:
            return self._shuffled(epoch, positions)
        # Several windows to an epoch, so that other texts meet in the next one.
        width = size * min(max(full // 4, _LEAST_SORTED_BATCHES), MOST_SORTED_BATCHES)
        window = range(full * size)[positions.start // width * width :][:width]
        if not self._window or self._window[0] != (epoch, window.start):
            batches = np.reshape(self._file.by_length(self._shuffled(epoch, window)), (-1, size))
            if self.seed is not None:
                key = [*divmod(self.seed, 1 << 32), epoch, *divmod(window.start, 1 << 32)]
                np.random.RandomState(key).shuffle(batches)
            self._window = (epoch, window.start), batches.reshape(-1).tolist()
        return self._window[1][positions.start - window.start :][: len(positions)]

    def _shuffled(self, epoch: int, positions: range) -> list[int]:
        return [*positions] if self.seed is None else self.shuffle.examples_at(epoch, positions)
