defaults: [fcn, _self_] # which explains each setting
name: fcn-large
widths: [32, 64, 96, 128]
depths: [1, 3, 4, 4]
heads: [1, 2, 1]
from_scratch:
  batch: 12
  crop: 320
  turned: 0.25
  inverted: 0.06
  memory_gb: 12.0
finetuning:
  turned: 0.25
