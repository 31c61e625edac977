"""Work on weights that is done once, and not in every run."""
