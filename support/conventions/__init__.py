"""The names and rules on which the passes, the runtime and sessions must agree."""
