defaults: [/bootstrap@training, _self_]
name: adaboost
variant: real # or discrete
learners: 1200
pool: 6000 # random Haar-like features to choose from
miss: 0.02 # the share of the training faces that the cascade may reject
shrinkage: 0.5 # of the real variant's votes
preprocessing: none # a window is only divided by its deviation
template_preprocessing: null # of the training windows, if it differs
training:
  variants: 12
  tilt: 14
  framing: 1.15 # with the 2 px of context, about as wide a view as Viola and Jones take
  finest: 20 # a cascade soon runs out of false hits among larger windows
  scenery: 0.6
  rounds: 6
  mined: 0.3
  false_alarm_rate: 2.0e-7
