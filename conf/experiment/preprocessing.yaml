# @package _global_
defaults:
  - /windows
  - _self_

title: What preprocessing is worth
vary: preprocessing
models: [euclidean, correlation, pca]
crossed: [euclidean] # every pair of template and test preprocessing; other models get the same for both
test:
  sunglasses: null
  scarf: null
