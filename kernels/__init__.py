"""The CUDA C++ sources, installed as ``gpuboltz.kernels``."""
