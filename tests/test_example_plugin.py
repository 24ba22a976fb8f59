"""Every tool covers the operation that examples/plugin defines, with no word of it in the core."""

import json
import os
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parents[1] / "examples" / "plugin"


@pytest.fixture
def installed(tmp_path):
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[arraybridge]\nacme = arraybridge_acme\n")
    path = os.pathsep.join([str(tmp_path), str(PLUGIN), os.environ.get("PYTHONPATH", "")])
    return os.environ | {"PYTHONPATH": path, "ARRAYBRIDGE_DISABLE": "torch,jax,mlx,dask,cupy,numba"}


def test_every_tool_covers_its_operation(python, installed, tmp_path):
    def command(*arguments):
        program = "import sys; from arraybridge._cli import main; sys.exit(main(sys.argv[1:]))"
        return python(program, *arguments, env=installed).stdout

    recording = tmp_path / "run.safetensors"
    python(
        """
        import sys
        import numpy as np
        import arraybridge as ab
        from arraybridge.testing import check
        from arraybridge.testing.speed import BackendBenchmarks

        class Acme(BackendBenchmarks):
            targets = ("acme",)

        Acme().time_mish("acme", "small")
        report = check("acme", ops=["mish"])
        report.raise_for_failures()
        assert report.kernels("mish") == ["acme"]

        from acme_mish import mish

        x = ab.to(np.float32([[-1, 0, 2]]), "acme")
        assert ab.explain(mish, x) == "mish on acme: acme"
        assert ab.profile(mish, x).total.flops == 15
        assert ab.crosscheck(mish, x).ok
        with ab.record(sys.argv[1]):
            mish(x)
        """,
        recording,
        env=installed,
    )
    replayed = json.loads(command("replay", recording, "--json"))
    assert replayed["ok"]
    assert [row["not_checked"] or None for row in replayed["targets"]] == [None] * 4
    assert "mish" in command("bench", "mish", "--on", "acme", "--sizes", "8")
