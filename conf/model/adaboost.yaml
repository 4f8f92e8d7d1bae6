name: adaboost
variant: real # or discrete
learners: 1200
pool: 6000 # random Haar-like features to choose from
miss: 0.02 # the share of the training faces that the cascade may reject
training:
  faces: null # at most this many images
  variants: 12 # windows of each face
  tilt: 14 # degrees
  framing: 1.15 # with the 2 px of context, about as wide a view as Viola and Jones take
  finest: 20 # a cascade soon runs out of false hits among larger windows
  scenery: 0.6 # random non-face windows for each face window
  rounds: 6 # of bootstrap
  mined: 0.3 # false hits added in a round, for each face window
  false_alarm_rate: 2.0e-7 # of the held-out scenes' windows, at the default threshold
