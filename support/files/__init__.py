"""Care with users' files: how text is decoded, when one has changed, what may be overwritten."""
