"""Which variables train, and why."""
