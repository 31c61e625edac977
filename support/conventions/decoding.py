"""The names of the inputs and the output of a decoder's program."""

TOKENS = "tokens"
POSITIONS = "positions"
"""Each token's index in its sequence."""

PLACES = "places"
"""Each token's index in the cache."""

WANTED = "wanted"
"""The indices of the tokens whose logits are asked for."""

LOGITS = "logits"
