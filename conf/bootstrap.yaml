# How a window classifier is trained, where its own yaml does not say otherwise.
faces: null # at most this many images
variants: 1 # windows of each face
tilt: 10.0 # degrees
framing: 1.0 # the window's side, over twice the eye distance
finest: 42.0 # about the smallest window in the scenes, in pixels; a smaller one offers more false hits
scenery: 0.0 # random non-face windows to start from, for each face window
rounds: 0 # of bootstrap
mined: 0.5 # false hits added in a round, for each face window
false_alarm_rate: 1.0e-5 # of the held-out scenes' windows, at the default threshold
