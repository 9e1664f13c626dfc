"""The convolution problem on a CPU: direct, on bands of the input that are staged with their borders."""
