defaults: [/bootstrap@training, _self_]
name: perceptron
preprocessing: both
rate: 1.0
epochs: 4
batch: 16 # 1 is the classic online rule
average: true # false keeps the last weights
template_preprocessing: null # of the training windows, if it differs
training:
  variants: 6
  scenery: 1.0
  rounds: 2
