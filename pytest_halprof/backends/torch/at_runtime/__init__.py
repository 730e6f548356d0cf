"""On CUDA: counts come from the calls of the runtime, and ops only give them names."""
