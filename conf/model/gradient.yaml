defaults: [/bootstrap@training, _self_]
name: gradient
preprocessing: both
blocks: [2, 3, 4, 5] # sides of a cell's neighbourhood to try
contrasts: [8, 16, 32, 64] # gradients, in grey levels a pixel, to try as full weight
template_preprocessing: null # of the training windows, if it differs
training:
  faces: 2000
  scenery: 4.0
