"""`softmax(Linear(x))` on a Dask cluster, over an input ten times a worker's memory limit.

The workers draw the input block by block; `dask.array.from_zarr` would read one from disk.
"""

import argparse
import time
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster, wait
from distributed.protocol import pickle

import arraybridge as ab

FEATURES, CLASSES, BLOCK_ROWS = 1024, 256, 4096


class Outcome(NamedTuple):
    mean: np.ndarray
    """Each class's mean probability."""
    input_bytes: int
    blocks: int
    weight_bytes: int
    graph_bytes: int
    """What the client sends for the whole computation, once the weights are on the cluster."""
    weight_transfers: list[int]
    """How often each worker fetched the weights from another."""
    peak_bytes: list[int]
    spilled_bytes: int


def start_cluster(memory_limit: int, workers: int = 2) -> LocalCluster:
    """Worker processes on loopback, each of which is killed if it nears its memory limit."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or its HTTP port would be 8787
    )


def draw(rows: int) -> da.Array:
    rng = da.random.default_rng(1)
    return rng.random((rows, FEATURES), np.float32, chunks=(BLOCK_ROWS, FEATURES))


def classify(client: Client, layer: ab.Linear, x: da.Array) -> Outcome:
    layer = ab.to(layer, "dask")
    layer.weight, layer.bias = client.persist([layer.weight, layer.bias])  # the one upload
    wait([layer.weight, layer.bias])

    probabilities = ab.softmax(layer(x))  # lazy, and as large as x.shape[0] * CLASSES
    mean = probabilities.mean(axis=0, dtype=np.float64)
    result = mean.compute()

    [[key]] = layer.weight.__dask_keys__()
    transfers, peaks, spills = zip(*client.run(accounts, key).values(), strict=True)
    return Outcome(
        mean=result,
        input_bytes=x.nbytes,
        blocks=x.npartitions,
        weight_bytes=layer.weight.nbytes,
        graph_bytes=len(pickle.dumps(mean.dask)),
        weight_transfers=list(transfers),
        peak_bytes=list(peaks),
        spilled_bytes=sum(spills),
    )


def accounts(key: Any, dask_worker: Any) -> tuple[int, int, int]:
    """From a worker's own logs: its fetches of one block, its peak memory, and what it spilled."""
    fetches = sum(key in transfer["keys"] for transfer in dask_worker.transfer_incoming_log)
    spilled = dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)
    return fetches, max(dask_worker.monitor.quantities["memory"]), int(spilled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", type=parse_bytes, default="1GiB", help="each worker's limit")
    limit = parser.parse_args().memory
    x = draw(rows=-(-10 * limit // (4 * FEATURES)))
    with start_cluster(limit) as cluster, Client(cluster) as client:
        began = time.perf_counter()
        outcome = classify(client, ab.Linear(FEATURES, CLASSES, rng=0), x)
        seconds = time.perf_counter() - began

    print(f"Input: {format_bytes(outcome.input_bytes)} in {outcome.blocks} blocks, {seconds:.1f} s")
    print(f"Mean probabilities: {outcome.mean[:3].round(5)} ..., sum {outcome.mean.sum():.6f}")
    print(f"Limit of each worker: {format_bytes(limit)}")
    print(f"Peak of each worker: {', '.join(map(format_bytes, outcome.peak_bytes))}")
    print(f"Spilled to disk: {format_bytes(outcome.spilled_bytes)}")
    print(f"Weights: {format_bytes(outcome.weight_bytes)}, uploaded once")
    print(f"Fetches of the weights by each worker: {outcome.weight_transfers}")
    print(f"The graph of the computation: {format_bytes(outcome.graph_bytes)}")


if __name__ == "__main__":
    main()
