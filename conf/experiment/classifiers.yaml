# @package _global_
defaults:
  - /windows
  - _self_

title: A comparison of face/non-face classifiers
models: null # every window classifier
retrain: false
