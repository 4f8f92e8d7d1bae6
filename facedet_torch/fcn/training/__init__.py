"""Training and fine-tuning `fcn`. It needs neither Hydra nor kornia, so it runs on a bare GPU machine."""
