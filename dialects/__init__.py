"""The `graph`, `exchange` and `tile` dialects."""
