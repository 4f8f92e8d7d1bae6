name: mlp
preprocessing: both
hidden: [96, 32] # a width for each hidden layer
activation: relu # sigmoid, tanh or relu
epochs: 16
training:
  faces: null # at most this many images
  variants: 16 # windows of each face
  scenery: 1.0 # random non-face windows for each face window
  rounds: 3 # of bootstrap
  false_alarm_rate: 1.0e-6 # of the held-out scenes' windows, at the default threshold
