"""Matches the arrays in a file to a model's inputs, and reads them in batches."""

from collections.abc import Iterator, Mapping
from functools import partial
from math import prod

from ...protocol.feeds import ArrayType, Shapes, can_cast, cast, check_feed, feedable
from ...protocol.signature import Signature
from ...runtime.memory import new_array
from ...support.dtypes import Array
from ...support.errors import InputError
from ...support.limits import MAX_DECIDING_ELEMENTS
from ...support.messages import listed, shape_text
from ...support.sizes import ceil_div
from ..programs import ProgramCache
from .reading import UNNAMED, ArrayReader
from .stored import StoredArray
from .writing import ArrayWriter


class Feeds:
    """The arrays of a file that a model takes, in the types in which it takes them."""

    def __init__(self, signature: Signature, reader: ArrayReader):
        self._signature = signature
        self._arrays = _match(signature, reader)
        self._dtypes = {name: array.dtype for name, array in self._arrays.items()}
        self.notes: list[str] = []
        """Remarks for the user on how the arrays were taken, such as a cast."""
        self._choose_dtypes()
        self._batched: list[str] = []
        """The arrays whose rows are divided among batches. The others are fed whole."""

    def _read(self, name: str, rows: range | None = None) -> Array:
        stored = self._arrays[name]
        array = new_array(stored.shape_of(rows), self._dtypes[name])
        stored.read_into(array, rows.start if rows else 0, partial(cast, name))
        return array

    def check_elements(self) -> None:
        """Reads all arrays once, and raises if one is damaged or a value does not fit its type."""
        for name, array in self._arrays.items():
            array.checksum(partial(cast, name, dtype=self._dtypes[name]))

    def _choose_dtypes(self) -> None:
        for name, info in feedable(self._signature).items():
            stored = self._dtypes.get(name)
            if stored is None or info.dtype is None or stored == info.dtype:
                continue
            if can_cast(stored, info.dtype):
                self._dtypes[name] = info.dtype
                self.notes.append(f"input {name!r} is cast from {stored} to {info.dtype}")

    def _fixed_rows(self) -> dict[str, int]:
        """The size of the first axis of each input for which the model fixes it."""
        firsts = {info.name: info.shape[0] for info in self._signature.inputs if info.shape}
        return {name: size for name, size in firsts.items() if isinstance(size, int)}

    def _inputs_with_rows(self) -> list[str]:
        """The inputs whose first axis counts the rows of a batch.

        Scalars are fed whole, and so are fixed tables beside inputs with an open batch size.
        """
        names = [info.name for info in self._signature.inputs if self._arrays[info.name].shape]
        fixed = self._fixed_rows()
        if all(name in fixed for name in names):
            return names
        return [name for name in names if self._arrays[name].shape[0] != fixed.get(name)]

    def _count_rows(self, subject: str) -> int:
        """The number of rows, which all batched arrays must share. `subject` starts the error."""
        lengths = {name: self._arrays[name].shape[0] for name in self._batched}
        if len(set(lengths.values())) > 1:
            each = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise InputError(f"{subject} need equally many rows, but {each}")
        return max(lengths.values(), default=0)

    def types_of(self, rows: int) -> dict[str, ArrayType]:
        """The type of each array in a batch of `rows` rows."""
        return {
            name: ArrayType(
                (rows, *array.shape[1:]) if name in self._batched else array.shape,
                self._dtypes[name],
            )
            for name, array in self._arrays.items()
        }

    def shapes_of(self, rows: int) -> Shapes:
        """The input shapes for a batch of `rows` rows. Raises `InputError` if the model refuses."""
        return check_feed(self._signature, self.types_of(rows))


class Batches(Feeds):
    """The feeds of one `abele run`. All shapes and types are checked before any is read."""

    def __init__(self, signature: Signature, reader: ArrayReader, batch_size: int | None):
        super().__init__(signature, reader)
        self._batched = self._inputs_with_rows() if batch_size else []
        self.rows = self._count_rows("to be run in batches the inputs")
        self._size = min(batch_size or self.rows, self.rows)
        self._check_fixed_batch()
        left = self.rows % self._size if len(self) > 1 else 0
        self.sizes = [self._size, left] if left else [self._size]
        """The rows of a full batch, and of the last one if that is short."""
        self.shapes, *_ = map(self.shapes_of, self.sizes)
        """The shapes of the first batch."""

    def __len__(self) -> int:
        return ceil_div(self.rows, self._size) if self.rows else 1

    def __iter__(self) -> Iterator[dict[str, Array]]:
        whole = {name: self._read(name) for name in self._arrays if name not in self._batched}
        for index in range(len(self)):
            rows = range(self.rows)[index * self._size :][: self._size]
            yield whole | {name: self._read(name, rows) for name in self._batched}

    @property
    def divided(self) -> list[str]:
        """The arrays of which each batch has only some rows."""
        return self._batched if len(self) > 1 else []

    def small_arrays(self) -> dict[str, Array]:
        """The arrays of the first batch that are small enough to decide a shape."""
        return {
            name: self._read(name, range(self._size) if name in self._batched else None)
            for name, shape in self.shapes.items()
            if prod(shape) <= MAX_DECIDING_ELEMENTS
        }

    def run(self, programs: ProgramCache, writer: ArrayWriter) -> Iterator[None]:
        """Runs each batch, writes its rows, and yields."""
        for feed in self:
            outputs = programs.run(feed)
            self._check_outputs(feed, outputs)
            writer.append(outputs)
            # The budget has room for one batch at a time.
            del feed, outputs
            yield

    def _check_outputs(self, feed: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Refuses outputs for which joining the batches would give a wrong answer."""
        if len(self) == 1:
            return
        rows = len(feed[self._batched[0]])
        for name, array in outputs.items():
            if array.shape[:1] != (rows,):
                raise InputError(
                    f"output {name!r} has shape {shape_text(array.shape)} for a batch of {rows}, "
                    "so its first axis does not count rows; leave out --batch-size"
                )

    def _check_fixed_batch(self) -> None:
        """Refuses rows that do not fit a model exported for one batch size, with the remedy."""
        declared = feedable(self._signature)
        for name, fixed in self._fixed_rows().items():
            shape, expected = self._arrays[name].shape, declared[name].shape or ()
            if not shape or shape[1:] != expected[1:] or not 0 < fixed < shape[0]:
                continue
            mismatch = (
                f"input {name!r} must have shape {shape_text(expected)}, got {shape_text(shape)}"
            )
            if shape[0] % fixed:
                raise InputError(f"{mismatch}; give a multiple of {fixed} rows")
            if self._size != fixed:
                raise InputError(f"{mismatch}; to walk the rows, pass --batch-size {fixed}")


def _match(signature: Signature, reader: ArrayReader) -> dict[str, StoredArray]:
    """Opens the array for each input, by name. A lone unnamed array goes to a lone input."""
    known, stored = feedable(signature), reader.names
    missing = [info.name for info in signature.inputs if info.name not in stored]
    if missing and len(signature.inputs) == 1 and stored == [UNNAMED]:
        return {missing[0]: reader.open(UNNAMED)}
    if missing:
        raise InputError(
            f"{reader.path} has no array for the input {listed(missing)}; "
            f"it holds {listed(stored)}. Name each array after its input"
        )
    return {name: reader.open(name) for name in stored if name in known}
