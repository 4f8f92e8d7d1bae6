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
training:
  faces: null # at most this many images
  variants: 10 # windows of each face
  tilt: 6 # degrees
  scenery: 1.0 # random non-face windows for each face window
  rounds: 3 # of bootstrap
  mined: 0.5 # false hits added in a round, for each face window
