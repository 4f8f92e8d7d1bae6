"""Hydra configs, installed as `facedet_torch.conf`."""
