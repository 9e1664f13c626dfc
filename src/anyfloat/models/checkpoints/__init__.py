"""Loading, converting and saving a model's weights and config."""
