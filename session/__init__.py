"""The user's process: it loads, caches, runs and trains. It imports no compiler until it must."""
