"""The passes that turn a model into a training step: its loss, gradients and weight updates."""
