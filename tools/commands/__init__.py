"""The sub-commands of `abele`, a module each. `tools/main.py` declares their flags."""
