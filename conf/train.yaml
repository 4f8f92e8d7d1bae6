defaults:
  - model: snow
  - _self_

data_root: null # the folder that holds the datasets; with none, the demo set is used
faces: null # your own labelled images
scenes: null # your own folder of images with no face
init: auto # the fcn to start from: a name or a file, null for none, auto for the shipped one if `faces` is given
out: null # the model file; by default in the run's folder
device: auto # auto, cpu, cuda or mps
seed: 0

hydra:
  job:
    name: train
