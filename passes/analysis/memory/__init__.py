"""The analyses of storage: aliases, effects, live ranges and hazards."""
