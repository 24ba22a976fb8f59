"""Real worker processes on loopback."""

import os
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
import scipy.special
from distributed import Client

import arraybridge as ab
from out_of_core import BLOCK_ROWS, FEATURES, classify, start_cluster

LIMIT = 2**30
LAYER = ab.Linear(FEATURES, 32, rng=0)
KINDS = 4
"""The input repeats this many different blocks, so that the right answer is quick to find."""


@pytest.fixture(scope="module")
def client():
    with (
        patch.dict(os.environ),  # a cluster leaves its workers' thread limits in ours
        start_cluster(LIMIT) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def source(blocks, last_words=None):
    """An input, and its mean probabilities. One worker dies if it can write ``last_words``."""
    shape = (BLOCK_ROWS, FEATURES)

    def block(block_id):
        if last_words and block_id[0] == blocks // 2 and not last_words.exists():
            last_words.touch()
            os._exit(1)
        rows = np.random.default_rng(block_id[0] % KINDS).standard_normal((8, shape[1]), "float32")
        return np.tile(rows, (shape[0] // 8, 1))

    chunks = ((BLOCK_ROWS,) * blocks, (FEATURES,))
    rows = np.concatenate([block((kind,))[:8] for kind in range(KINDS)]).astype(np.float64)
    expected = scipy.special.softmax(rows @ LAYER.weight + LAYER.bias, -1).mean(0)
    return da.map_blocks(block, chunks=chunks, meta=np.empty((0, 0), "float32")), expected


def test_an_input_ten_times_the_memory_limit_with_weights_sent_once(client):
    x, expected = source(160 * KINDS)
    with client.as_current():
        outcome = classify(client, LAYER, x)
    np.testing.assert_allclose(outcome.mean, expected, rtol=1e-5)
    assert outcome.input_bytes >= 10 * LIMIT
    assert outcome.spilled_bytes == 0
    assert sorted(outcome.weight_transfers) == [0, 1]
    assert outcome.graph_bytes < outcome.weight_bytes


def test_a_worker_lost_in_mid_run_does_not_change_the_answer(client, tmp_path):
    x, expected = source(6 * KINDS, tmp_path / "died")
    mean = ab.softmax(ab.to(LAYER, "dask")(x)).mean(axis=0, dtype=np.float64)
    np.testing.assert_allclose(client.compute(mean).result(timeout=120), expected, rtol=1e-5)
    assert (tmp_path / "died").exists()
