"""A signature tells whether a model is a decoder, and how large its cache is."""

import numpy as np
import pytest

from abele.protocol.decoding import decoder_of
from abele.protocol.signature import Signature, TensorInfo
from abele.support.errors import UnsupportedError

KEYS, PRESENT = "past_key_values.0.key", "present.0.key"


def signature(inputs=f"input_ids {KEYS}", outputs=f"logits {PRESENT}", past=("b", 3, "p", 64)):
    def info(name):
        return TensorInfo(name, np.dtype(np.float16), past if name == KEYS else ("b", "n", 50))

    return Signature(*(tuple(map(info, names.split())) for names in (inputs, outputs)))


def test_hints_give_what_the_file_leaves_open():
    decoder = decoder_of(signature(past=("b", 3, "p", "size")), {"head_size": 64})
    assert decoder == decoder_of(signature())
    assert (decoder.bytes_per_place, decoder.vocabulary) == (3 * 64 * 2, 50)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": "pixel_values"}, "no input 'input_ids', but 'pixel_values'"),
        ({"inputs": f"input_ids encoder_hidden_states {KEYS}"}, "part of an encoder-decoder"),
        ({"outputs": "last_hidden_state"}, "no output 'logits'"),
        ({"inputs": "input_ids"}, "no inputs for a cache.*text-generation-with-past"),
        ({"outputs": "logits"}, f"no output '{PRESENT}'"),
        ({"inputs": f"input_ids images {KEYS}"}, "no values for the model's input 'images'"),
        ({"past": ("b", "p", 64)}, r"must be floats of \[batch, heads, past, head size\]"),
        ({"past": ("b", 3, 128, 64)}, "fixes the batch or the length"),
        ({"past": ("b", 3, "p", "size")}, "does not state its head size"),
    ],
)
def test_a_model_that_cannot_generate_is_told_why(changes, message):
    with pytest.raises(UnsupportedError, match=message):
        decoder_of(signature(**changes))
