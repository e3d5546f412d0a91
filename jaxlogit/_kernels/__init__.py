"""Hand-written GPU kernels. XLA computes the same sums wherever these do not apply."""
