from types import SimpleNamespace

import pytest

import arraybridge as ab
from arraybridge._cli import main


@pytest.fixture
def plant():
    """``with plant(silu=kernel):`` puts kernels first on a backend, as the plugin "planted"."""

    def plant(on="numpy", **kernels):
        @ab.hookimpl
        def arraybridge_kernels(backend):
            return kernels if backend == on else {}

        return ab.use_plugin(SimpleNamespace(arraybridge_kernels=arraybridge_kernels), "planted")

    return plant


@pytest.fixture
def command(capsys):
    """Run the command line in this process, and give its status, output and errors."""

    def command(*argv):
        status = main([str(word) for word in argv])
        return status, *capsys.readouterr()

    return command
