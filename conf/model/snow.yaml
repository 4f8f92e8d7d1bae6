name: snow
preprocessing: both
levels: 256 # grey levels that a feature tells apart
alpha: 1.35
beta: 0.8
theta: 4.0
epochs: 4
batch: 32 # 1 is the classic online rule
average: false
training:
  faces: null # at most this many images
  variants: 10 # windows of each face
  scenery: 1.0 # random non-face windows for each face window
  rounds: 3 # of bootstrap
  mined: 0.5 # false hits added in a round, for each face window
