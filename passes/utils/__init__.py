"""The edits of IR and the pattern drivers that passes share. Nothing here is a pass."""
