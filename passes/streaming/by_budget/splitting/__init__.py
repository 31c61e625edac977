"""Working on large tensors a piece at a time, so that none of them needs to be in memory whole."""
