name: perceptron
preprocessing: both
rate: 1.0
epochs: 4
batch: 16 # 1 is the classic online rule
average: true # false keeps the last weights
training:
  faces: null # at most this many images
  variants: 6 # windows of each face
  scenery: 1.0 # random non-face windows for each face window
  rounds: 2 # of bootstrap
