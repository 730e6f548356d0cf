"""A CUDA device for CuPy and PyTorch that needs no GPU. It knows nothing of profiling."""

DEVICE_NAME = "virtual GPU"
