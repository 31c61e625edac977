"""A text model's inputs, made from the tokens of a batch."""

from collections.abc import Sequence

import numpy as np

from ....protocol.decoding import decoder_of
from ....protocol.feeds import ArrayType, Shapes, cast, check_feed, feedable
from ....protocol.signature import Signature
from ....runtime.memory import new_array
from ....support.dtypes import INT64, Array, DType, StaticShape
from ....support.errors import UnsupportedError
from ....support.files.model_folder import ModelFolder
from ....support.messages import listed
from ...text.configuration import cache_hints
from .prediction import has_cache

IDS, MASK = "input_ids", "attention_mask"

_POSITIONS, _CACHE_POSITION = "position_ids", "cache_position"
_PER_TOKEN = (IDS, MASK, _POSITIONS, "token_type_ids")


class TextInputs:
    """The inputs of a model that takes texts. Rows are padded at the end, and a cache is empty."""

    def __init__(self, signature: Signature, folder: ModelFolder):
        decoder = decoder_of(signature, cache_hints(folder)) if has_cache(signature) else None
        self._cache = {each.past: each for each in decoder.cache} if decoder else {}
        self._switches = dict(decoder.switches) if decoder else {}
        known = {*_PER_TOKEN, _CACHE_POSITION, *self._cache, *self._switches}
        unknown = [info.name for info in signature.inputs if info.name not in known]
        self._signature = signature
        self._infos = {name: info for name, info in feedable(signature).items() if name in known}
        declared = (self._infos[IDS].shape or (None, None)) if IDS in self._infos else ()
        if unknown or len(declared) != 2:
            raise UnsupportedError(
                f"texts give a model {listed(_PER_TOKEN)} of [batch, length], and this one takes "
                f"{listed(unknown or feedable(signature))}; give it arrays, as in an .npz"
            )
        self.fixed_rows, self.fixed_length = (n if isinstance(n, int) else None for n in declared)
        self.has_mask = MASK in self._infos
        presents = {each.present for each in self._cache.values()}
        self.results = [info for info in signature.outputs if info.name not in presents]
        """The model's outputs, less its cache."""

    def types(self, rows: int, length: int) -> dict[str, ArrayType]:
        """The type of each input for so many texts, of which the longest has this length."""
        length = self.fixed_length or length
        shapes: dict[str, StaticShape] = {
            **{name: (rows, x.heads, 0, x.head_size) for name, x in self._cache.items()},
            **self._switches,
            _CACHE_POSITION: (length,),
        }
        return {
            name: ArrayType(shapes.get(name, (rows, length)), info.dtype or INT64)
            for name, info in self._infos.items()
        }

    def shapes(self, rows: int, length: int) -> Shapes:
        return check_feed(self._signature, self.types(rows, length))

    def bounds(self, longest: int) -> dict[str, tuple[int, int]]:
        """The range of each named dimension but the batch, for texts of up to this length."""
        least, most = self.types(-1, 1), self.types(-1, longest)
        ranges: dict[str, set[tuple[int, int]]] = {}
        for name, info in self._infos.items():
            # IR has ranges of its own.
            axes = zip(info.shape or (), least[name].shape, most[name].shape, strict=False)
            for dimension, low, high in () if info.sizes else axes:
                if isinstance(dimension, str) and dimension.isidentifier():
                    ranges.setdefault(dimension, set()).add((low, high))
        return {name: min(x) for name, x in ranges.items() if len(x) == 1 and min(x)[0] >= 0}

    def feed(self, texts: Sequence[Array], pad: int) -> dict[str, Array]:
        """The inputs for these rows of tokens."""
        types = self.types(len(texts), max(map(len, texts)))
        feed = {name: padded([], *each, 0) for name, each in types.items()}
        feed[IDS] = padded(texts, *types[IDS], pad)
        positions: Array = np.arange(types[IDS].shape[1])
        mask: Array = positions < np.array([[len(text)] for text in texts])
        for name, values in ((MASK, mask), (_POSITIONS, positions), (_CACHE_POSITION, positions)):
            if name in feed:
                feed[name][...] = values
        return feed


def padded(rows: Sequence[Array], shape: StaticShape, dtype: DType, filler: int) -> Array:
    """An array whose rows start with these, and which holds `filler` everywhere else."""
    array = new_array(shape, dtype)
    array[...] = filler
    for number, row in enumerate(rows):
        array[number, : len(row)] = cast(IDS, row, dtype)
    return array
