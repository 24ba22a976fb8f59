"""Worked examples, bad ids, gradients and threads."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import arraybridge as ab

from ..case import answer
from ..site import Site, Skip, raises, require
from .book import USUAL, each, on, rule, run

NAN = math.nan


@rule("softmax")
def equal_large_scores(t: Site) -> None:
    t.close(ab.softmax(t.put([1000, 1000])), [0.5, 0.5])


@rule("softmax")
def seventy_thousand_float16_zeros(t: Site) -> None:
    t.same(ab.softmax(t.put(np.zeros(70000, np.float16))), np.full(70000, 1 / 70000, np.float16))


@rule("log_softmax")
def equal_huge_scores(t: Site) -> None:
    t.close(ab.log_softmax(t.put([1e8, 1e8])), [-0.693147, -0.693147])


@rule("layer_norm")
def four_numbers_from_40000(t: Site) -> None:
    result = ab.layer_norm(t.put([40000, 40001, 40002, 40003]))
    t.close(result, [-1.341635, -0.447212, 0.447212, 1.341635])


@rule("layer_norm")
def a_constant_row_gives_exact_zeros(t: Site) -> None:
    for value in (0.1, 3e4 / 7):
        t.same(ab.layer_norm(t.put(np.full((6, 38), value, np.float32))), np.zeros((6, 38), "f"))


@rule("rms_norm")
def squares_past_float16(t: Site) -> None:
    t.same(ab.rms_norm(t.put([300, -300], "float16")), [1, -1], "float16")


@rule("gelu")
def both_forms_at_one(t: Site) -> None:
    t.close(ab.gelu(t.put([1])), [0.841345])
    t.close(ab.gelu(t.put([1]), approximate=True), [0.841192])


def _three_keys(t: Site, query: float = 0, third: float = 6, **options: Any) -> Any:
    k, v = t.put([[[0], [0], [0]]]), t.put([[[1], [2], [third]]])
    return ab.attention(t.put([[[query]]]), k, v, **options)


@rule("attention")
def the_last_query_meets_the_last_key(t: Site) -> None:
    t.close(_three_keys(t, causal=True), [[[3]]])


@rule("attention")
def every_key_masked(t: Site) -> None:
    t.same(_three_keys(t, causal=True, mask=t.put([False] * 3, "bool")), [[[0]]])


@rule("attention")
def a_masked_nan_value(t: Site) -> None:
    t.close(_three_keys(t, third=NAN, causal=True, mask=[True, True, False]), [[[1.5]]])


@rule("attention")
def a_nan_query(t: Site) -> None:
    t.same(_three_keys(t, query=NAN), [[[NAN]]])


@rule("rope")
def positions_line_up_with_the_batch(t: Site) -> None:
    x = t.put(np.tile(np.array([1, 0], np.float32), (2, 2, 1, 1)))
    t.close(ab.rope(x, [[0], [1]]), [[[[1, 0]]] * 2, [[[math.cos(1), math.sin(1)]]] * 2])


@rule("embedding")
def uint8_ids_are_not_a_mask(t: Site) -> None:
    t.same(ab.embedding(t.put([1, 0], "uint8"), t.put([[1, 2], [3, 4]])), [[3, 4], [1, 2]])


@rule("embedding")
def an_id_outside_the_table(t: Site) -> None:
    table = t.put([[1, 2], [3, 4]])
    bad = [(2, "int32"), (-1, "int32"), (-2, "int8"), (255, "uint8"), (2**32 - 1, "uint32")]
    for value, dtype in [*bad, (2**32, "int64"), (2**64 - 1, "uint64")]:
        if dtype not in t.dtypes:
            continue
        ids = t.put([1, value], dtype)
        if t.backend.readable(ids):
            with raises(IndexError):
                ab.embedding(ids, table)
        else:
            t.same(ab.embedding(ids, table), [[3, 4], [NAN, NAN]])


def _gradient(t: Site, function: Any, values: Any) -> Any:
    if t.gradient is None:
        raise Skip("no gradient function was given")
    return t.gradient(lambda x: t.xp.sum(function(x)), t.put(values))


@rule("silu")
def the_gradient_at_the_ends(t: Site) -> None:
    t.close(_gradient(t, ab.silu, [-100, 0, 100]), [0, 0.5, 1])


@each("softmax", "log_softmax")
def hidden_entries_have_no_gradient(t: Site, op: str) -> None:
    where = t.put([[True, True, False], [False, False, False]], "bool")

    def first_column(x: Any) -> Any:
        return t.xp.where(where, getattr(ab, op)(x, where=where), 0.0)[:, 0]

    slope = 0.25 if op == "softmax" else 0.5
    gradient = _gradient(t, first_column, [[1, 1, NAN], [math.inf, 2, 3]])
    t.close(gradient, [[slope, -slope, 0], [0, 0, 0]])


@rule("attention")
def hidden_keys_have_no_gradient(t: Site) -> None:
    q, k = t.put([[[0], [0]]]), t.put([[[0], [0], [NAN]]])
    mask = t.put([[True, True, False], [False, False, False]], "bool")
    gradient = _gradient(t, partial(ab.attention, q, k, mask=mask), [[[1], [2], [NAN]]])
    t.close(gradient, [[[0.5], [0.5], [0]]])


@each(large=True)
def threads_may_call_at_once(t: Site, op: str) -> None:
    if not t.library.kernels.get(op):
        raise Skip("threads are checked where there is a kernel; portable bodies keep no state")
    # Each thread has its own values, so that a buffer which they share shows.
    case = USUAL[op].resized(96, 256)
    hosts = [case.renamed(f"thread {i}").arguments() for i in range(4)]
    placed = [on(t, host) for host in hosts]
    with ThreadPoolExecutor(len(hosts)) as pool:
        results = list(pool.map(partial(run, op), placed * 2))
    expected = [answer(op, "float32", host) for host in hosts]
    for result, right in zip(results, expected * 2, strict=True):
        verdict = right.judge(t.get(result))
        require(verdict.ok, verdict.reason)
