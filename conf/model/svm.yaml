defaults: [/bootstrap@training, _self_]
name: svm
features: hog # or pixels
preprocessing: both # of pixels; HOG takes none
kernel: linear # linear, polynomial or rbf
penalty: 0.02 # C; null for a hard margin
gamma: 0.01 # of the polynomial and RBF kernels
degree: 2
kernel_windows: 8000 # that a kernel or a hard margin is fitted on, at most
template_preprocessing: null # of the training windows, if it differs
training:
  variants: 4
  scenery: 1.0
  rounds: 2
  false_alarm_rate: 1.0e-6
