"""Tracing a function on stand-in arrays, and `compile`."""
