defaults: [/bootstrap@training, _self_]
name: cnn
preprocessing: none # any other is applied window by window, and is much slower
widths: [16, 32, 48] # two convolutions and a dense layer
activation: relu # sigmoid, tanh or relu
epochs: 12
batch: 256
learning_rate: 0.003
weight_decay: 0.05
template_preprocessing: null # of the training windows, if it differs
training:
  variants: 12
  scenery: 1.0
  rounds: 3
  false_alarm_rate: 1.0e-6
