name: svm
features: hog # or pixels
preprocessing: both # of pixels; HOG takes none
kernel: linear # linear, polynomial or rbf
penalty: 0.02 # C; null for a hard margin
gamma: 0.01 # of the polynomial and RBF kernels
degree: 2
training:
  faces: null # at most this many images
  variants: 4 # windows of each face
  scenery: 1.0 # random non-face windows for each face window
  rounds: 2 # of bootstrap
  false_alarm_rate: 1.0e-6 # of the held-out scenes' windows, at the default threshold
