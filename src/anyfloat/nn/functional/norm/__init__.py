"""Layer, RMS, group, batch and instance normalization."""
