"""PyTorch modules. Each one that can be trained has a method `loss`."""
