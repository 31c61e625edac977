"""The analyses of the batch: which values hold it, and which ops mix its rows."""
