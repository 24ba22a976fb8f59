import subprocess
import sys
import textwrap
from contextlib import nullcontext
from importlib.metadata import entry_points

import pytest
from hypothesis import HealthCheck, settings

import arraybridge as ab
import arraybridge_mlx

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="class")
def mlx():
    """MLX's module, with its plugin on even in a checkout that was installed without it."""
    library = pytest.importorskip("mlx.core")
    installed = "mlx" in entry_points(group="arraybridge").names
    with nullcontext() if installed else ab.use_plugin(arraybridge_mlx, "mlx"):
        yield library


@pytest.fixture
def python():
    """Run a program in a new process, and return it once it has ended with the expected status."""

    def run(program, *arguments, status=0, **options):
        command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == status, done.stderr
        return done

    return run
