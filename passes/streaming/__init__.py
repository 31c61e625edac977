"""Streaming: what lies on disk, and the transfers that bring it in and out."""
