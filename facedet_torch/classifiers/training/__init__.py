"""Training a window classifier."""
