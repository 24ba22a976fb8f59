"""What limits the number of threads."""

import os

import pytest

pytest.importorskip("threadpoolctl")

from arraybridge_numba._cores import usable_cores
from plugins.numba.process import linux


@pytest.fixture(autouse=True)
def _six_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_variables(name, monkeypatch, tmp_path):
    for text, cores in [("1", 1), ("2,4", 2), ("0", 6), ("many", 6)]:
        monkeypatch.setenv(name, text)
        assert usable_cores(tmp_path) == cores


@linux
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("group", "root", "quotas", "cores"),
    [
        ("/", "/", {".": None}, 6),
        ("/", "/", {".": 250}, 3),
        ("/a/b", "/", {"a/b": 200, "other": 100}, 2),
        ("/a/b", "/", {"a": 200, "a/b": 400}, 2),
        ("/a/b", "/", {"a": 50, "a/b": None}, 1),
        ("/docker/id", "/docker/id", {".": 400}, 4),
        ("/docker/id/a", "/docker/id", {".": 400, "a": 300}, 3),
        ("/", "/docker/id", {".": 400}, 4),
        ("/", "/", {".": "unreadable"}, 6),
    ],
)
def test_quotas_of_a_cgroup_and_its_ancestors(version, group, root, quotas, cores, tmp_path):
    mount = tmp_path / "with space"
    for path, quota in quotas.items():
        (folder := mount / path).mkdir(parents=True, exist_ok=True)
        if version == 1:
            (folder / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
            (folder / "cpu.cfs_period_us").write_text("100\n")
        else:
            (folder / "cpu.max").write_text(f"{quota or 'max'} 100\n")
    line, kind = [("2:cpu,cpuacct", "cgroup x rw,cpu,cpuacct"), ("0:", "cgroup2 x rw")][version - 1]
    (tmp_path / "cgroup").write_text(f"3:cpuset:/other\n{line}:{group}\n")
    place = str(mount).replace(" ", r"\040")
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {root} {place} rw shared:9 - {kind}\n")
    assert usable_cores(tmp_path) == cores
