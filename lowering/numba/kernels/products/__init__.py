"""The kernels that sum products: matmul and convolution, and the parts they share."""
