defaults: [/bootstrap@training, _self_]
name: snow
preprocessing: both
# Chosen on training data. The SNoW program's own are 256 levels, alpha 1.35, beta 0.8, batch 1 and no averaging.
levels: 16 # grey levels that a feature tells apart
alpha: 1.05
beta: 0.955
theta: 4.0
epochs: 4
batch: 64
average: true
template_preprocessing: null # of the training windows, if it differs
training:
  variants: 10
  tilt: 6
  scenery: 1.0
  rounds: 3
