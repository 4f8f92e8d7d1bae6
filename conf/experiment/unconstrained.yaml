# @package _global_
title: Face detection without constraints
# Names, model files, saved detections, module:function, or mappings such as {_target_: my.Model, threshold: 0.5}.
# null is fcn, fcn-large, adaboost and every peer that is installed.
models: null
# Names from below, or paths of your own. null is each one below that data_root holds.
datasets: null
min_size: null # in pixels; null is each model's own
max_faces: 3000 # for each image; those above a model's default threshold are always kept
known_datasets:
  wider: { path: wider }
  wflw: { path: wflw }
  celeba: { path: celeba }
  fddb: { path: fddb }
  cmu_mit: { path: cmu_mit }
  bioid: { path: bioid }
  sunglasses: { path: sunglasses, rule: centre, complete: false }
  covered_mouth: { path: covered_mouth, rule: centre, complete: false }
  negatives: { path: negatives/test, format: negatives, name: negatives }
  colour_negatives: { path: colour_negatives/test, format: negatives, name: colour_negatives }
