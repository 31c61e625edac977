"""Training as users meet it: steps, validation, checkpoints, and the trained model's files."""
