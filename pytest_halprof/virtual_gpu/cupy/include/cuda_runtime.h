// What kernels use of it is in virtual_gpu.h, which comes before any source.
