"""The signature that makes a model a decoder, and the inputs and the output of its program.

That program is ragged: a run takes tokens of any sequences, each as one step of the model.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..support.conventions.decoding import PLACES, POSITIONS, TOKENS, WANTED
from ..support.dims import Size, symbol
from ..support.dtypes import DType, StaticShape, is_float
from ..support.errors import UnsupportedError
from ..support.messages import listed, shape_text
from ..support.sizes import ceil_div
from .feeds import KnownInput, Shapes
from .signature import Signature, TensorInfo

_PANEL_WIDTH = 16
"""The graph dialect's `PANEL_WIDTH`. A session must not import the dialects."""

_PAST = re.compile(r"past_key_values|past")
_EXPORT = "export it with its cache, as optimum's task text-generation-with-past does"

_ROLES = ("input_ids", "attention_mask", "position_ids", "cache_position", "token_type_ids")
_SWITCHES = ("use_cache_branch", "num_logits_to_keep", "logits_to_keep")
"""The inputs that are 1 in every step."""


class CacheTensor(NamedTuple):
    """The keys or the values of one layer, as an input and an output of [batch, heads, n, size]."""

    past: str
    present: str
    heads: int
    head_size: int
    dtype: DType


@dataclass(frozen=True)
class Decoder:
    """The inputs and outputs of a decoder's file, by their roles."""

    tokens: str
    logits: str
    cache: tuple[CacheTensor, ...]
    mask: str | None = None
    positions: str | None = None
    cache_position: str | None = None
    token_types: str | None = None
    switches: tuple[tuple[str, StaticShape], ...] = ()
    """The inputs that are 1 in every step, such as a merged export's `use_cache_branch`."""

    vocabulary: int | None = None
    """The number of logits, if the file states it."""

    @property
    def bytes_per_place(self) -> int:
        """The cache's bytes for one token. It is less only for heads that fill no panel."""
        return sum(
            x.heads * ceil_div(x.head_size, _PANEL_WIDTH) * _PANEL_WIDTH * x.dtype.itemsize
            for x in self.cache
        )


@dataclass(frozen=True)
class DecodingSpec:
    """The settings that make a decoder's file a ragged program on a cache of variables."""

    decoder: Decoder
    capacity: int
    """The places of the cache, for all sequences together."""

    context: int
    """The most tokens of one sequence."""

    @property
    def step_shapes(self) -> Shapes:
        """The file's input shapes for one new token of one sequence, after any past."""
        x, past = self.decoder, symbol("past", 0, max(self.context - 1, 1))
        shapes = {
            **dict.fromkeys((x.tokens, x.positions, x.token_types), (1, 1)),
            x.mask: (1, past + 1),
            x.cache_position: (1,),
            **{name: KnownInput.of(shape, [1]) for name, shape in x.switches},
            **{each.past: (1, each.heads, past, each.head_size) for each in x.cache},
        }
        return {name: shape for name, shape in shapes.items() if name is not None}


def ragged_shapes(tokens: Size, wanted: Size) -> Shapes:
    """The input shapes of a decoder's program."""
    return {TOKENS: (tokens,), POSITIONS: (tokens,), PLACES: (tokens,), WANTED: (wanted,)}


def decoder_of(signature: Signature, hints: Mapping[str, int] | None = None) -> Decoder:
    """The decoder that has this signature. Raises `UnsupportedError` with why there is none.

    `hints` may have `heads` and `head_size`, those of the cache, for a file that leaves them open.
    """
    optional = (x for x in signature.overridable if x.name in _ROLES or _PAST.match(x.name))
    inputs = {info.name: info for info in (*signature.inputs, *optional)}
    outputs = {info.name: info for info in signature.outputs}
    _check_roles(inputs, outputs)
    pasts = [info for name, info in inputs.items() if _PAST.match(name)]
    tokens, mask, positions, cache_position, types = (x if x in inputs else None for x in _ROLES)
    switches = tuple((x, (1,) * len(inputs[x].shape or ())) for x in _SWITCHES if x in inputs)
    *_, size = outputs["logits"].shape or (None,)
    return Decoder(
        tokens or "",
        "logits",
        tuple(_cache_tensor(info, outputs, hints or {}) for info in pasts),
        mask,
        positions,
        cache_position,
        types,
        switches,
        size if isinstance(size, int) else None,
    )


def _check_roles(inputs: Mapping[str, TensorInfo], outputs: Mapping[str, TensorInfo]) -> None:
    """Refuses a model that lacks an input or output of a decoder, or has an input beyond those."""
    if crossing := [name for name in inputs if "encoder" in name or name == "decoder_input_ids"]:
        raise _no_decoder(
            f"its input {crossing[0]!r} makes it part of an encoder-decoder",
            "only decoder-only language models can generate",
        )
    if "input_ids" not in inputs:
        raise _no_decoder(
            f"it has no input 'input_ids', but {listed(inputs)}", "give a language model"
        )
    if "logits" not in outputs or len(outputs["logits"].shape or "bsv") < 2:
        raise _no_decoder(
            f"it has no output 'logits' for the next token, but {listed(outputs)}",
            "give a causal language model with its head, or use it with `run`",
        )
    pasts = [name for name in inputs if _PAST.match(name)]
    if not pasts:
        raise _no_decoder(
            "it has no inputs for a cache, such as 'past_key_values.0.key'",
            f"if it is a causal language model and no encoder or classifier, {_EXPORT}",
        )
    known = {*_ROLES, *_SWITCHES, *pasts}
    if unknown := [name for name in inputs if name not in known]:
        raise UnsupportedError(
            f"generation has no values for the model's input {listed(unknown)}; export the model "
            "with only tokens, positions, an attention mask and a cache as inputs"
        )


def _cache_tensor(
    past: TensorInfo, outputs: Mapping[str, TensorInfo], hints: Mapping[str, int]
) -> CacheTensor:
    names = [_PAST.sub(word, past.name, count=1) for word in ("present", "present_key_values")]
    if (present := next((name for name in names if name in outputs), None)) is None:
        raise _no_decoder(f"it has the input {past.name!r}, but no output {names[0]!r}", _EXPORT)
    shape = past.shape or ()
    if len(shape) != 4 or past.dtype is None or not is_float(past.dtype):
        raise UnsupportedError(
            f"the cache {past.name!r} must be floats of [batch, heads, past, head size], got "
            f"{past.dtype} of {shape_text(past.shape)}; {_EXPORT}"
        )
    if isinstance(shape[2], int) or (isinstance(shape[0], int) and shape[0] != 1):
        raise UnsupportedError(
            f"the cache {past.name!r} has the shape {shape_text(shape)}, which fixes the batch or "
            "the length; export the model with both as dynamic axes"
        )
    sizes: list[int] = []
    for size, hint in ((shape[1], "heads"), (shape[3], "head_size")):
        if not isinstance(size := size if isinstance(size, int) else hints.get(hint), int):
            raise UnsupportedError(
                f"the cache {past.name!r} of {shape_text(shape)} does not state its "
                f"{hint.replace('_', ' ')}; give the model's folder, with its config.json or "
                "genai_config.json"
            )
        sizes.append(size)
    return CacheTensor(past.name, present, sizes[0], sizes[1], past.dtype)


def _no_decoder(cause: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"the model is no decoder: {cause}; {remedy}")
