defaults: [/bootstrap@training, _self_]
name: mlp
preprocessing: both
hidden: [96, 32] # a width for each hidden layer
activation: relu # sigmoid, tanh or relu
epochs: 16
batch: 256
learning_rate: 0.003
weight_decay: 0.05
template_preprocessing: null # of the training windows, if it differs
training:
  variants: 16
  scenery: 1.0
  rounds: 3
  false_alarm_rate: 1.0e-6
