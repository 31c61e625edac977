"""Phasing: when and where each op runs, by phase, device and slot."""
