"""Layers: arrays as attributes, and a call into an operation."""
