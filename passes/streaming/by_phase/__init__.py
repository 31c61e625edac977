"""The policy that streams what the user locates on disk, phase by phase."""
