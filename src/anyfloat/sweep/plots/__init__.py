"""Reports as pictures. These modules need matplotlib, so only `--plot` imports them."""
