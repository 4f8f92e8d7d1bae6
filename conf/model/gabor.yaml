name: gabor
wavelength: 2.2 # of the finest filter, in pixels of the 60 px window
training:
  faces: 2000 # at most this many images
