"""Making one program of a training step for each of several replicas."""
