import json
import threading

import numpy as np
import pytest

import arraybridge as ab
from arraybridge._cli import main


def zeros(*shape):
    return np.broadcast_to(np.float32(0), shape)


def test_flops_and_bytes_of_a_projection():
    weight = np.zeros((4096, 11008), "float32")
    (row,) = ab.profile(ab.linear, zeros(1, 4096), weight, zeros(11008)).rows
    assert (row.op, row.calls, row.flops) == ("linear", 1, 90_188_544)
    assert row.bytes == 4 * (4096 + 4096 * 11008 + 2 * 11008)
    assert row.flops_per_byte == pytest.approx(0.5, rel=1e-3)


def test_the_order_of_products_shows():
    a, b, c = zeros(8, 16), zeros(16, 32), zeros(32, 4)
    left = ab.profile(lambda: ab.matmul(ab.matmul(a, b), c)).total
    right = ab.profile(lambda: ab.matmul(a, ab.matmul(b, c))).total
    assert (left.calls, left.multiply_adds, right.multiply_adds) == (2, 5120, 2560)


@pytest.mark.parametrize(("queries", "keys"), [(4, 4), (1, 6), (5, 2)])
def test_causal_attention_counts_the_visible_pairs(queries, keys):
    q, k = zeros(2, queries, 8), zeros(1, keys, 8)
    visible = np.tri(queries, keys, keys - queries).sum()
    assert ab.profile(ab.attention, q, k, k, causal=True).total.multiply_adds == 2 * visible * 16


def test_an_embedding_reads_only_its_rows():
    assert ab.profile(ab.embedding, np.int32([1]), zeros(1000, 8)).total.bytes == 4 + 2 * 32


def test_other_threads_are_not_counted():
    def work():
        thread = threading.Thread(target=ab.silu, args=([1.0],))
        thread.start()
        thread.join()
        return ab.softmax([0, 0])

    profile = ab.profile(work)
    assert [row.op for row in profile.rows] == ["softmax"]
    assert profile.result == [0.5, 0.5]


def test_sizes_of_a_table_and_an_adapter():
    with ab.blank():
        table, base = ab.Embedding(151936, 4096), ab.Linear(4096, 4096)
        adapted = ab.LoRA(base, 16)
    size = ab.summary(table)
    assert size.parameters == 622_329_856
    assert size.bytes_at == {32: 2_489_319_424, 16: 1_244_659_712, 8: 622_329_856, 4: 311_164_928}
    assert ab.summary(adapted).parameters - ab.summary(base).parameters == 131_072


@pytest.mark.parametrize("bits", [8, 4])
def test_quantizing_changes_the_bytes_and_not_the_parameters(bits):
    layer = ab.quantize(ab.Linear(100, 10), bits)
    assert ab.summary(layer).parameters == 1010
    assert ab.summary(layer).bytes == sum(x.nbytes for x in layer.parameters().values())


def test_a_file_is_sized_from_its_header_alone(tmp_path, capsys):
    entry = {"dtype": "BF16", "shape": [2**17, 2**17], "data_offsets": [0, 2**35]}
    header = json.dumps({"[red]\x1b.weight": entry}).encode()
    path = tmp_path / "huge.safetensors"
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + 2**35)
    assert main(["summary", str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["parameters"] == 2**34
    assert r"[red]\x1b" in str(ab.summary(path))
    assert main(["summary", str(tmp_path / "absent")]) == 2


@pytest.mark.parametrize("wrap", [lambda model: model, ab.compile], ids=["eager", "compiled"])
def test_the_view_by_layer(wrap):
    class Stack(ab.Module):
        def __init__(self):
            self.layers = [ab.Linear(2, 3, bias=False), ab.Linear(3, 5, bias=False)]

        def __call__(self, x):
            return ab.softmax(self.layers[1](self.layers[0](x)))

    profile = ab.profile(wrap(Stack()), np.ones((1, 2), "float32"))
    rows = [(row.op, row.flops) for row in profile.by_layer().rows]
    assert rows == [("layers.0", 12), ("layers.1", 30), ("Stack", 25)]
    assert [row.flops for row in profile.by_layer(1).rows] == [42, 25]
    assert str(profile.by_layer()).startswith("layer ")
