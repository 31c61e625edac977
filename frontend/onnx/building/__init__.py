"""The IR that an import builds: its values, its sizes, and its branches and loops."""
