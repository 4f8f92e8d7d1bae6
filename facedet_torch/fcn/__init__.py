"""The fully convolutional detector: its network, its back ends, and its training."""
