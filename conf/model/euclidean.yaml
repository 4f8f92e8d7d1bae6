defaults: [/bootstrap@training, _self_]
name: euclidean
preprocessing: both # none, plane, equalize or both
template_preprocessing: null # of the training windows, if it differs
