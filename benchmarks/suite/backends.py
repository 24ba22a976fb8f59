"""Every operation and layer on every bundled target."""

from arraybridge.testing.speed import BackendBenchmarks


class Bundled(BackendBenchmarks):
    # Listed, not found: asking would start JAX's threads and the GPU's driver before asv forks.
    targets = ("python", "numpy", "torch:cpu", "torch:mps", "torch:cuda", "cupy", "jax:cpu", "dask")
