"""Safe handling of users' files: decoding text, detecting changes, and replacing atomically."""
