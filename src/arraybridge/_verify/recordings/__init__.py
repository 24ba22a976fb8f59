"""Calls of operations, copied to the host as they ran, and the files that store them."""
