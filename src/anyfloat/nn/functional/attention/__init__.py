"""Attention, its masks, and rotary position embedding."""
