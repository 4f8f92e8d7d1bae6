# @package _global_
defaults:
  - /windows
  - _self_

title: A comparison of face/non-face classifiers
