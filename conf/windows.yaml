# What the experiments on window classifiers share.
models: [euclidean, correlation, pca, snow, gradient, gabor] # names, or paths of model files
vary: null
retrain: true # false takes the shipped weights of each model whose settings and training data are unchanged
train:
  faces: cuhk_points
  scenes: negatives/train
test: # null leaves a subset out
  easy: bioid
  sunglasses: sunglasses
  scarf: covered_mouth
  scenes: negatives/test
staging: # these sets are tight crops, so each is placed in a scene of this size
  sets: [demo, sunglasses, covered_mouth]
  width: 384
  height: 286
protocol:
  min_size: 60 # the finest window, in image pixels
  step: 3 # in pixels of the 60 px window: 3 or 1
  search: null # search only a square of this many pixels round the face
credit: ""
