"""Life inside someone else's long-running program."""

import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import arraybridge as ab


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_layer_works_in_a_worker_process(method):
    layer, x = ab.Linear(256, 512, 0), np.ones((4, 256), "float32")
    expected = layer(x)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        np.testing.assert_array_equal(pool.submit(layer, x).result(timeout=200), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_the_workers_of_a_data_loader(python):
    python("""
        import numpy as np, torch, arraybridge as ab

        def prepare(rows):
            return ab.softmax(torch.stack(rows)), ab.softmax(np.stack(rows))

        data = list(torch.zeros(8, 1 << 17))
        prepare(data)  # the parent's threads exist before the fork
        workers = {"num_workers": 2, "collate_fn": prepare, "timeout": 200}
        loader = torch.utils.data.DataLoader(data, 2, **workers)
        results = [result for pair in loader for result in pair]
        assert len(results) == 8 and all((result == 2.0**-17).all() for result in results)
    """)


def test_memory_stays_flat_over_many_calls():
    def calls(count):
        for i in range(count):
            width = (4, 1024)[i % 2]  # either side of the kernels' thresholds
            x = np.ones((1, 1, width), "float32")
            y = ab.silu(ab.softmax(ab.rms_norm(ab.rope(x, [i]))))
            ab.KVCache(2).attend(y, y, y)
            ab.linear(y, np.ones((width, 32), "float32"))
            ab.matmul([[1.0, i]], [[1.0], [2.0]])
        gc.collect()
        return sys.getallocatedblocks()

    before = calls(100)
    assert calls(2000) - before < 500
