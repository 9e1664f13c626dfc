"""CUDA, and HIP as its dialect: C++ compiled at run time. `nvidia.py` and `amd.py` are the two back ends."""
