# @package _global_
defaults:
  - /windows
  - _self_

title: Face or not? Six classic classifiers
credit: The demo's portraits are from AT&T Laboratories Cambridge (Samaria and Harter, 1994), and its scenes from scikit-image.
train:
  faces: demo:train
  scenes: demo:train_scenes
test:
  easy: demo:easy
  sunglasses: demo:sunglasses
  scarf: demo:scarf
  scenes: demo:test_scenes
staging:
  width: 200
  height: 170
