"""From a model to a training step: its loss, its gradients and the update of its weights."""
