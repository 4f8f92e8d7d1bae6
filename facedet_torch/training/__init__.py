"""Training, with no Hydra: data and settings in, a detector out."""
