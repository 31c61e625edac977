"""The sizes of a decoder's programs and of its cache, within a budget."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest

from ...protocol.decoding import Decoder, DecodingSpec, decoder_of
from ...protocol.request import CompileRequest
from ...protocol.reserves import COMPILER
from ...runtime.cache import spill_folder
from ...support.checks import whole_number
from ...support.costs import MEMORY_RATE, disk_seconds
from ...support.dims import symbol
from ...support.errors import BudgetError, UnsupportedError
from ...support.files.space import free_bytes, is_in_memory
from ...support.sizes import MIB, byte_size, round_up
from ...support.system.memory import available_bytes
from ..model import Model
from ..text.configuration import cache_hints, longest_context
from ..text.tokenizer import TextTokenizer
from .ranges import ALIGNMENT

DEFAULT_CONTEXT = 2048
DEFAULT_BATCH_SIZE = 32

_SHORT_CONTEXT = 512
"""The least to which the default context's cache shrinks to keep all weights in memory."""

_CHUNK = 256
"""The most tokens of a run. Even weights that stream from disk then wait for the arithmetic."""

_WORKING_BYTES = 48 * MIB
"""What a run needs at the least beside the cache and the logits: activations, and weights."""

_USUAL_VOCABULARY = 1 << 17

_MOST_ROOMS_ON_DISK = 32
"""The largest cache on disk, as a multiple of memory. More takes too many pieces to compile."""


@dataclass(frozen=True)
class CacheShape:
    """The places of a cache, and the most sequences that are in it at once."""

    capacity: int
    batch_size: int

    @property
    def chunk(self) -> int:
        """The most tokens of a run."""
        return min(max(_CHUNK, self.batch_size), self.capacity)

    @property
    def rows(self) -> int:
        """The most sequences of a run."""
        return min(self.batch_size, self.capacity // ALIGNMENT)


class Sizing:
    """The limits of a session on a decoder. Making one sets the tokenizer's memory aside."""

    def __init__(self, model: Model, context: int):
        """The default context shrinks if it does not fit. Any other is kept."""
        context, folder = whole_number("context", context, least=2), model.folder
        self.model = model
        self.decoder: Decoder = decoder_of(model.signature, cache_hints(folder) if folder else {})
        if not model.is_onnx:
            raise UnsupportedError("generation starts from a decoder's .onnx file, and not from IR")
        if model.budget.options.bounds:
            model.budget.tell("bounds have no effect on generating, whose limit is the context")
        if folder and folder.has_tokenizer:
            model.budget.set_aside["tokenizer"] = TextTokenizer.expected_bytes(folder)
        self.trained_context = longest_context(folder) if folder else None
        self.context = min(context, self.trained_context or context)
        self.remedy = "" if self.context == self.trained_context else ", or raise the context"
        """The end of a message about a text that is too long."""
        if context != DEFAULT_CONTEXT and self.context < context:
            model.budget.tell(
                f"the model has only {self.context:,} positions, so that is the context"
            )
        self.short_context = self.context
        """The longest text that the first cache holds. A longer one costs weights their room."""
        if context == DEFAULT_CONTEXT:
            self.short_context = min(self.context, self._affordable_context())
            fitting = self.longest_context if model.budget.memory else self.short_context
            if fitting < self.context:
                self.context, self.remedy = fitting, ", or allow more memory"

    @property
    def longest_context(self) -> int:
        """The longest context that the model has positions for, and memory or disk has room for."""
        most = max(self.most_places(), self._most_on_disk)
        return min(most, self.trained_context or most)

    @property
    def end_of_context(self) -> str:
        """The message for an answer that the context has cut off."""
        return (
            f"the text has reached the end of the context, at {self.context:,} tokens; "
            f"shorten the prompt{self.remedy}"
        )

    @contextmanager
    def explaining(self) -> Generator[None]:
        """Adds to a budget's refusal the context that would fit, if the cache is the cause."""
        try:
            yield
        except BudgetError as refusal:
            capacity = self.model.budget.capacity or 0
            if capacity >= COMPILER and self.context > self.longest_context:
                cache = byte_size(self.context * self.decoder.bytes_per_place)
                refusal.args = (
                    f"{refusal}; a context of {self.context:,} tokens takes {cache}, and the "
                    f"longest that fits is {self.longest_context:,}",
                )
            raise

    def most_places(self, batch_size: int = DEFAULT_BATCH_SIZE) -> int:
        """The capacity of the largest cache in memory, if need be beside streaming weights."""
        if (room := self.model.budget.capacity) is None:
            free = available_bytes()
            room = max(free - self.model.weight_bytes - COMPILER, free // 2)
        logits = 4 * batch_size * (self.decoder.vocabulary or _USUAL_VOCABULARY)
        room = max(room, 2 * _WORKING_BYTES) - _WORKING_BYTES - logits
        return _whole_panels(room // self.decoder.bytes_per_place)

    def shape_for(self, needs: Sequence[int] = (), batch_size: int | None = None) -> CacheShape:
        """The cache for sequences of so many places, of which `batch_size` should run at once.

        It holds at least the short context, or the whole one if a sequence needs that. Its capacity
        doubles, so that few programs serve all batches.
        """
        batch_size = batch_size or DEFAULT_BATCH_SIZE
        rows = max(DEFAULT_BATCH_SIZE, min(batch_size, 1 << (len(needs) - 1).bit_length()))
        ranges = [round_up(need, ALIGNMENT) for need in nlargest(batch_size, needs)]
        least = self.context if max(needs, default=0) > self.short_context else self.short_context
        if (capacity := round_up(least, ALIGNMENT)) < (wanted := sum(ranges)):
            doubled = capacity << ((wanted - 1) // capacity).bit_length()
            beside = self._beside_weights(most := self.most_places(rows))
            limits = [beside if beside >= capacity else most, self._most_on_disk]
            choices = (max(capacity, min(doubled, limit)) for limit in limits)
            capacity = min(choices, key=lambda x: self._seconds_per_token(x, beside, ranges))
        return CacheShape(capacity, rows)

    def attainable_shape(self, needs: Sequence[int], batch_size: int | None) -> CacheShape:
        """The cache of `shape_for`, or one sequence's if no compiler fits and that is compiled."""
        shapes = self.shape_for(needs, batch_size), self.shape_for(nlargest(1, needs))
        usable = (x for x in shapes if not self.model.is_refused(self.requests(x)[0]))
        return next(usable, shapes[0])

    def lone_shapes(self) -> set[CacheShape]:
        """The caches that sequences of any length may need, if they run one at a time."""
        return {self.shape_for([places]) for places in (self.short_context, self.context)}

    def requests(self, shape: CacheShape) -> tuple[CompileRequest, CompileRequest]:
        """The requests for the program on any tokens, and for its copy on one token."""
        spec = DecodingSpec(self.decoder, shape.capacity, self.context)
        options = self.model.budget.options
        tokens, wanted = symbol("tokens", 1, shape.chunk), symbol("wanted", 0, shape.rows)
        return (
            CompileRequest.to_decode(spec, tokens, wanted, options),
            CompileRequest.to_decode(spec, 1, 1, options),
        )

    @cached_property
    def _most_on_disk(self) -> int:
        """The capacity of the largest cache in the spill folder, which is 0 without a budget.

        One head of a layer must fit in a quarter of memory, and the whole in half of the disk.
        """
        budget, decoder = self.model.budget, self.decoder
        room, folder = budget.capacity, spill_folder(budget.options.spill_dir)
        if room is None or is_in_memory(folder):
            return 0
        head = 2 * max(each.head_size * each.dtype.itemsize for each in decoder.cache)
        space, free = _MOST_ROOMS_ON_DISK * room, free_bytes(folder)
        space = space if free is None else min(space, free // 2)
        most = min(room // 4 // head, space // decoder.bytes_per_place)
        # Free space varies, and the next process should find its program in the cache.
        return 1 << most.bit_length() - 1 if most >= ALIGNMENT else 0

    def _seconds_per_token(self, capacity: int, beside: int, ranges: Sequence[int]) -> float:
        """The time to move weights and cache for a token, if ranges of these sizes fill the cache.

        A run fetches the weights once for all. Only `beside` places fit in memory with them.
        """
        places, size = sum(ranges) / len(ranges), self.decoder.bytes_per_place
        streamed = max(-beside, 0) * size
        weights = self.model.weight_bytes / MEMORY_RATE + disk_seconds(streamed, 0)
        on_disk = 1 - min(max(beside, 0) / capacity, 1)
        own = on_disk * disk_seconds(places * size, size, len(self.decoder.cache))
        return weights / min(capacity // places, len(ranges)) + own

    def _beside_weights(self, most: int) -> int:
        """What is left of the `most` places if no weight is to stream. It may be negative."""
        weights = self.model.weight_bytes if self.model.budget.memory else 0
        return (most - weights // self.decoder.bytes_per_place) // ALIGNMENT * ALIGNMENT

    def _affordable_context(self) -> int:
        most = self.most_places()
        if self.model.budget.memory is None:
            # What is available varies, and the next process should find its program in the cache.
            return 1 << most.bit_length() - 1
        beside = self._beside_weights(most)
        if beside >= _SHORT_CONTEXT:
            return beside
        return max(self._most_on_disk, _whole_panels(most // 2))


def _whole_panels(places: int) -> int:
    return max(places // ALIGNMENT, 1) * ALIGNMENT
