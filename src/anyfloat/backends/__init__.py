"""Back ends print, compile, allocate and launch. They know the kernel language, and no op or format."""
