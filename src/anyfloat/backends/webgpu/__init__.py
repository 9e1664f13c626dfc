"""WebGPU through wgpu: WGSL shaders on Vulkan, Metal or Direct3D 12. Printing a shader needs no wgpu."""
