"""From one step of a decoder, as its file has it, to a ragged program on a cache of variables."""
