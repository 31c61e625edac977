"""Mixed precision: which products take bf16 operands, and where those are rounded."""
