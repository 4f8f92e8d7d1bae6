defaults: [/bootstrap@training, _self_]
name: pca
preprocessing: both # none, plane, equalize or both
template_preprocessing: null # of the training windows, if it differs
components: 1 # a number, or below 1 the share of the variance to explain
