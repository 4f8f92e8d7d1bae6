name: fcn
widths: [16, 32, 64, 64] # channels at strides 4, 8, 16 and 32
depths: [1, 3, 3, 4] # 3×3 convolutions at each
heads: [2, 1] # and on the way back, at strides 8 and 16
training: # null takes the value of from_scratch or finetuning
  steps: null
  minutes: null # if the steps would take longer, the schedule is shortened to fit
  batch: null
  crop: null
  optimizer: null # muon or adamw
  learning_rate: null
  held_out: null # the share of the labelled images kept for validation
  memory_gb: null # for decoded images; a larger set is taken in turns
from_scratch:
  steps: 100000
  batch: 16
  crop: 384
  learning_rate: 0.005
  held_out: 0.04
finetuning:
  steps: 800
  batch: 8
  crop: 256
  learning_rate: 0.0005
  held_out: 0.1
  freeze_norms: true
  compile: false
