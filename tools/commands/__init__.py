"""The sub-commands of `abele`, a module each. `tools/arguments.py` declares their flags."""
