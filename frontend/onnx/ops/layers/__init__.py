"""The rules for the layers of neural networks, which build on those for plain tensor ops."""
