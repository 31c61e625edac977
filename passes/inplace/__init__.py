"""Ops that write their operands: those that users state, and those that the compiler chooses."""
