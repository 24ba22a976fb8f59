"""Backends, kernels, plugins, targets and transfers."""
