name: gradient
preprocessing: both
blocks: [2, 3, 4, 5] # sides of a cell's neighbourhood to try
contrasts: [8, 16, 32, 64] # gradients, in grey levels a pixel, to try as full weight
training:
  faces: 2000 # at most this many images
  scenery: 4.0 # random non-face windows for each face window
