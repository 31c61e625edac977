"""The `graph`, `exchange` and `tile` dialects."""

from .tuning import tune_xdsl

tune_xdsl()
