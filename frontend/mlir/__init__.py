"""IR text as a model: parsing and printing it, and finding its inputs and outputs."""
