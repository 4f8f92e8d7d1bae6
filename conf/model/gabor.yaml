defaults: [/bootstrap@training, _self_]
name: gabor
wavelength: 2.2 # of the finest filter, in pixels of the 60 px window
preprocessing: none # the filters run over whole levels
template_preprocessing: null # of the training windows, if it differs
training:
  faces: 2000
