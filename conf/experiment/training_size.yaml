# @package _global_
defaults:
  - /windows
  - _self_

title: Do SNoW and PCA only want more training data?
vary: faces
models: [snow, pca]
face_counts: [30, 100, 295, 1000, 4500] # XM2VTS, which the paper trained on, shows 295 people
alternatives: # further settings to sweep a model with
  pca: [{ components: 1 }, { components: 20 }]
test:
  sunglasses: null
  scarf: null
