"""Training data: its division into batches, and the arrays whose first axis counts examples."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from math import prod

from ...protocol.feeds import ArrayType, Shapes, cast
from ...protocol.signature import Signature
from ...runtime.memory import new_array
from ...support.conventions.training import CROSS_ENTROPY, LABELS
from ...support.dtypes import Array, DType, StaticShape
from ...support.errors import InputError
from ...support.messages import listed, shape_text
from ...support.sizes import ceil_div
from .batches import Feeds
from .reading import ArrayReader, DataFile
from .shuffling import Shuffle
from .stored import StoredArray

DEFAULT_BATCH_SIZE = 8

_CHUNK_ELEMENTS = 1 << 18


def check_batch_size(batch_size: int | None, fixed: int | None, replicas: int = 1) -> None:
    """Refuses a batch size other than the one that the model fixes for each replica."""
    if fixed and batch_size not in (None, fixed * replicas):
        each = f"{fixed}, so {replicas} replicas take " if replicas > 1 else ""
        raise InputError(
            f"the model has a fixed batch size of {each}{fixed * replicas}, not {batch_size}; "
            "leave out --batch-size, or export the model with a symbolic one"
        )


class Examples(ABC):
    """A data set, read in batches that the replicas divide among them.

    The batch of any step follows from its number, so a run can resume anywhere. Without a `seed`
    the examples come in the file's order.
    """

    notes: list[str]

    def __init__(
        self,
        file: DataFile,
        rows: int,
        fixed: int | None,
        batch_size: int | None,
        seed: int | None,
        rank: int,
        replicas: int,
    ):
        """`fixed` is the batch size that the model fixes, if it does."""
        check_batch_size(batch_size, fixed, replicas)
        self.path, self.rows, self.seed = file.path, rows, seed
        self._rank, self._replicas, self.is_fixed = rank, replicas, bool(fixed)
        self.batch_size = size = replicas * (fixed or 0) or batch_size or DEFAULT_BATCH_SIZE
        if rows < (size if fixed else 1):
            needed = f"the model takes {size}" if fixed else "a batch needs one"
            raise InputError(f"{self.path} holds {rows} examples, and {needed}")
        self.shuffle = Shuffle(rows, seed or 0, file.scratch)
        left = 0 if fixed or rows < size else rows % size
        self.sizes = [max(len(self.part(number)), 1) for number in ([0, -1] if left else [0])]
        """This replica's rows in a full batch, and in an epoch's last one if that is short."""
        self.shapes = self.shapes_of(ceil_div(len(self._rows(0)), replicas))
        """The model's input shapes for the largest replica's part of the first batch."""
        if fixed and (unused := rows % size):
            when = "" if seed is None else ", after shuffling"
            self.notes.append(
                f"the model takes batches of exactly {size}, so each pass over {self.path} leaves "
                f"out the last {unused} of its {rows} examples{when}"
            )

    def __len__(self) -> int:
        """The number of batches in one epoch."""
        rows, size = self.rows, self.batch_size
        return rows // size if self.is_fixed else ceil_div(rows, size)

    def part(self, number: int) -> range:
        """The positions in the epoch of this replica's part of a batch.

        The parts differ in size by one at most, and the larger come first.
        """
        rows = self._rows(number)
        size, larger = divmod(len(rows), self._replicas)
        return rows[self._rank * size + min(self._rank, larger) :][: size + (self._rank < larger)]

    def batch(self, number: int) -> dict[str, Array]:
        """This replica's part of the batch that follows `number` others, through any epochs.

        If its part is empty, the batch's first example stands in.
        """
        return self._feed(number // len(self), self.part(number) or self._rows(number)[:1])

    def bounds(self) -> dict[str, tuple[int, int]]:
        """The ranges of the model's dimensions, if the examples' shapes differ."""
        return {}

    @abstractmethod
    def types_of(self, rows: int) -> dict[str, ArrayType]:
        """The type of each array in the largest batch of `rows` rows."""

    @abstractmethod
    def shapes_of(self, rows: int) -> Shapes:
        """The model's input shapes for that batch."""

    @abstractmethod
    def label_shape(self, loss: str) -> StaticShape:
        """The shape of one example's labels, if the loss depends on it."""

    @abstractmethod
    def take_as(self, dtypes: Mapping[str, DType]) -> None:
        """Converts arrays to these types as they are read from now on, which saves a copy."""

    @abstractmethod
    def checksum(self) -> str:
        """A checksum of all of the data. It is the same for equal data in any file format."""

    @abstractmethod
    def description(self) -> str:
        """A few words that tell the data set from most others."""

    @abstractmethod
    def _feed(self, epoch: int, positions: range, /) -> dict[str, Array]:
        """The examples at these positions of an epoch, all within one batch."""

    def _rows(self, number: int) -> range:
        return range(self.rows)[number % len(self) * self.batch_size :][: self.batch_size]


class ArrayExamples(Feeds, Examples):
    """A data set of arrays, whose first axis counts the examples."""

    def __init__(
        self,
        signature: Signature,
        reader: ArrayReader,
        batch_size: int | None,
        seed: int | None = None,
        rank: int = 0,
        replicas: int = 1,
    ):
        Feeds.__init__(self, signature, reader)
        self.path, self._reader = reader.path, reader
        self._batched = self._inputs_with_rows()
        fixed, rows = self._fixed_batch_size(), self._count_examples()
        Examples.__init__(self, reader, rows, fixed, batch_size, seed, rank, replicas)

    def label_shape(self, loss: str) -> StaticShape:
        is_needed = loss == CROSS_ENTROPY and LABELS in self._reader.names
        return self._labels.shape[1:] if is_needed else ()

    @cached_property
    def _labels(self) -> StoredArray:
        return self._arrays.get(LABELS) or self._reader.open(LABELS)

    def add_labels(self) -> None:
        """Takes the array `labels` too, for a loss that the model does not hold."""
        if LABELS not in self._reader.names:
            raise InputError(
                f"the loss needs the array {LABELS!r}, and {self.path} holds only "
                f"{listed(self._reader.names)}"
            )
        self._arrays[LABELS] = labels = self._labels
        if not labels.shape:
            raise InputError(f"{LABELS!r} in {self.path} is a scalar; give one for each example")
        self._dtypes[LABELS] = labels.dtype
        self._batched.append(LABELS)
        self._count_examples()

    def take_as(self, dtypes: Mapping[str, DType]) -> None:
        self._dtypes.update({name: dtypes[name] for name in self._dtypes if name in dtypes})

    def _feed(self, epoch: int, rows: range) -> dict[str, Array]:
        feed = {name: self._read(name) for name in self._arrays if name not in self._batched}
        if self.seed is None:
            return feed | {name: self._read(name, rows) for name in self._batched}
        picked = self.shuffle.examples_at(epoch, rows)
        for name in self._batched:
            stored = self._arrays[name]
            feed[name] = new_array(stored.shape_of(rows), self._dtypes[name])
            stored.gather_into(feed[name], picked, partial(cast, name))
        return feed

    def iter_rows(self, name: str) -> Iterator[tuple[int, Array]]:
        """Yields an array in the file's order, some rows at a time, with the first row's number."""
        if name not in self._batched:
            yield 0, self._read(name)
            return
        count = max(1, _CHUNK_ELEMENTS // max(1, prod(self._arrays[name].shape[1:])))
        for first in range(0, self.rows, count):
            yield first, self._read(name, range(self.rows)[first : first + count])

    def checksum(self) -> str:
        self.check_elements()
        arrays = sorted(self._arrays.items())
        terms = [(name, x.dtype.name, x.shape, x.checksum()) for name, x in arrays]
        return f"{zlib.crc32(ascii(terms).encode()):08x}"

    def description(self) -> str:
        """The arrays' shapes, and a checksum of a sample of their rows."""
        checksum, names = 0, sorted(self._batched)
        for name in names:
            for row in sorted({(self.rows - 1) * part // 16 for part in range(17)}):
                checksum = zlib.crc32(self._read(name, range(row, row + 1)).tobytes(), checksum)
        shapes = (f"{name} {shape_text(self._arrays[name].shape)}" for name in names)
        return f"{', '.join(shapes)} with checksum {checksum:08x}"

    def _fixed_batch_size(self) -> int | None:
        """The batch size that the model fixes, if it does.

        If all the model's inputs are fixed, its tables are also taken out of `_batched`.
        """
        fixed: Mapping[str, int] = self._fixed_rows()
        sizes = [fixed[name] for name in self._batched if name in fixed]
        if not sizes:
            return None
        self._batched = [
            name
            for name in self._batched
            if fixed.get(name) == sizes[0] or self._arrays[name].shape[0] != fixed.get(name)
        ]
        return sizes[0]

    def _count_examples(self) -> int:
        return self._count_rows(f"the arrays in {self.path}")
