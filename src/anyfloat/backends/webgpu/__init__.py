"""WebGPU through wgpu: WGSL shaders on Vulkan, Metal or Direct3D 12. Only `driver.py` and below need wgpu."""
