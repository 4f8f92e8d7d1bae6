name: euclidean
preprocessing: both # none, plane, equalize or both
template_preprocessing: null # of the training windows, if it differs
training:
  faces: null # at most this many images
  variants: 1
