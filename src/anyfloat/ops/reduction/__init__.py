"""Reductions and scans along axes, and the statistics that are made of them."""
