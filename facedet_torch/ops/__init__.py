"""Plain torch operations: the specification that the kernels are tested against."""
