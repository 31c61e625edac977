"""The marks that passes leave on ops for later passes: attributes that are part of the IR text."""

BACKWARD = "backward"
"""The attribute on ops that compute gradients."""

RECOMPUTED = "recomputed"
"""The attribute on a copy of a forward op, which holds the number of its segment."""

UPDATE = "update"
"""The attribute on the optimizer's ops."""

DECLARED = "declared"
"""The attribute on a variable that its author declared as such, and no exporter."""


PIECE = "piece"
"""The attribute that keeps fusion from joining the work on two pieces. The last needs none."""


DEFERRED = "deferred"
"""Marks an assignment that only waits for a call to return. Lowering moves it into the call."""
