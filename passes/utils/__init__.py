"""The means of changing IR that passes share. None of them is a pass."""
