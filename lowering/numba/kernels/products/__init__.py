"""The kernels that sum products: matmul, convolution and attention, and the parts they share."""
