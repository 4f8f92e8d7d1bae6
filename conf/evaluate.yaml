defaults:
  - all_models # each yaml of model/, under its name: pca.components=5
  - _self_
  - experiment: demo

data_root: null # the folder that holds the datasets
peers_root: null # the folder that holds YuNet's and SCRFD's files
device: auto # auto, cpu, cuda or mps
seed: 0

hydra:
  job:
    name: evaluate
