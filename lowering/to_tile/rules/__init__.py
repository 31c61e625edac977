"""How each op becomes tile ops. Importing a module adds its rules to the table."""
