"""Every operation and layer on sharded arrays."""

import os
from pathlib import Path

import pytest


@pytest.mark.parametrize("arguments", [["Explicit"], ["Auto", "KVCache", "linear"]], ids=str)
def test_sharded_arrays_give_the_values_and_gradients_of_whole_ones(python, arguments):
    python(
        "import runpy; runpy.run_module('plugins.jax.on_a_mesh', run_name='__main__')",
        *arguments,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )
