"""Any model that transformers loads, with its weights in each format. This file imports neither."""
