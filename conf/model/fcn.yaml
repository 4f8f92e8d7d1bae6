name: fcn
widths: [16, 32, 64, 64] # channels at strides 4, 8, 16 and 32
depths: [1, 3, 3, 4] # 3×3 convolutions at each
heads: [2, 1] # and on the way back, at strides 8 and 16; or at 4, 8 and 16, for an output at 4
stage: 1 # a later one goes on from `init` with the settings for training from scratch, and with new crops
training: # null takes the value below
  steps: null
  minutes: null
  batch: null
  crop: null
  optimizer: null
  learning_rate: null
  weight_decay: null
  freeze_norms: null
  anchor: null
  teacher: null
  replay: null
  turned: null
  inverted: null
  patterns: null
  held_out: null
  memory_gb: null
  compile: null
from_scratch:
  steps: 100000
  minutes: null # if the steps would take longer, the schedule is shortened to fit
  batch: 16 # crops
  crop: 384 # their side in pixels, a multiple of 64
  optimizer: muon # or adamw
  learning_rate: 0.005
  weight_decay: 0.05
  freeze_norms: false # true keeps the batch norms' statistics
  anchor: 0 # the share of the way that a step pulls the weights back to their start
  teacher: null # a model whose predictions are imitated, beside the labels
  replay: 0 # the share of the crops that show ordinary pictures, on which the starting model is imitated
  turned: 0.06 # the share of the views that lie at any angle
  inverted: 0 # the share of the crops that are photographic negatives
  patterns: 900 # drawn pictures of cloth, among the face-free ones
  held_out: 0.04 # the share of the labelled images kept for validation
  memory_gb: 8.0 # for decoded images; a larger set is taken in turns. A GPU gives at most half of its free memory
  compile: true # and record the steps as graphs, on CUDA where Triton works
finetuning: # where it differs
  steps: 800
  batch: 8
  crop: 256
  learning_rate: 0.0005
  held_out: 0.1
  weight_decay: 0
  freeze_norms: true
  anchor: 0.006
  replay: 0.25
  turned: 0
  patterns: 0
  compile: false
