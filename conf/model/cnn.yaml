name: cnn
preprocessing: none # any other is applied window by window, and is much slower
widths: [16, 32, 48] # two convolutions and a dense layer
activation: relu # sigmoid, tanh or relu
epochs: 12
training:
  faces: null # at most this many images
  variants: 12 # windows of each face
  scenery: 1.0 # random non-face windows for each face window
  rounds: 3 # of bootstrap
  false_alarm_rate: 1.0e-6 # of the held-out scenes' windows, at the default threshold
