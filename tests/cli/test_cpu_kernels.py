"""Winograd's method and chained kernels: when the planner chooses them, and that the values stay right."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.cli.networks import Network, Transformer
from tests.cli.onnx_text import assert_as_onnx_runtime, normal
from tests.cli.support import assert_close, declare, graph, having, node, tensor


class Convolutions(Network):
    """Layers of (name, channels in, channels out, size, attributes), each with a bias and a clamp."""

    def __init__(self, channels, side, *layers):
        super().__init__()
        self.INPUTS = (("x", TensorProto.FLOAT, ["batch", channels, side, side]),)
        self.layers = layers

    def build(self):
        x = "x"
        for name, depth, filters, size, attrs in self.layers:
            weights = self.weight(
                self.rng.normal(0, (depth * size * size) ** -0.5, (filters, depth, size, size))
            )
            bias = self.weight(self.rng.normal(0, 0.3, filters))
            x = self.op(name, "Conv", x, weights, bias, pads=[size // 2] * 4, **attrs)
            x = self.op(name, "Clip", x, self.weight(np.array(0)), self.weight(np.array(6)))
        return x


def reasons(plan, pass_name):
    """By the first part of the node's name."""
    return {d["node"].split("/")[0]: d["reason"] for d in having(plan["decisions"], **{"pass": pass_name})}


@pytest.fixture
def plain(tmp_path):
    layers = ("thin", 3, 32, 3, {}), ("wide", 32, 48, 3, {}), ("strided", 48, 32, 3, {"strides": [2, 2]})
    return Convolutions(3, 21, *layers).save(tmp_path / "plain.onnx")


def test_winograd_is_chosen_layer_by_layer(explain, outputs, plain):
    assert reasons(explain(plain), "winograd") == {"thin": "no-gain", "wide": "fewer-products"}
    assert_as_onnx_runtime(outputs, plain, x=normal(2, 3, 21, 21))


@pytest.mark.parametrize("flags", [["-O1"], ["--disable-pass=winograd"], ["--sim-gpus=1", "--device=gpu:0"]])
def test_winograd_is_left_out_when_asked_and_on_a_gpu(explain, plain, flags):
    assert reasons(explain(plain, *flags), "winograd") == {}


def test_the_memory_limit_counts_the_weights_that_winograd_keeps(explain, refusal, tmp_path):
    path = Convolutions(64, 32, ("wide", 64, 64, 3, {})).save(tmp_path / "one.onnx")
    plan, direct = explain(path), explain(path, "--disable-pass=winograd")
    assert "tiles of 4x4" in having(plan["decisions"], action="winograd")[0]["detail"]
    assert plan["weight_bytes"] - direct["weight_bytes"] == 64 * 64 * (6 * 6 + 2 - 3 * 3) * 4
    as_given = direct["weight_bytes"] + plan["arena_bytes"] + 64 * 32 * 32 * 4
    assert "--memory-limit" in refusal(path, f"--memory-limit={as_given + 1000}")


def test_a_nan_reaches_only_the_windows_that_hold_it(explain, outputs, tmp_path):
    path = Convolutions(32, 16, ("wide", 32, 32, 3, {})).save(tmp_path / "one.onnx")
    assert reasons(explain(path), "winograd") == {"wide": "fewer-products"}
    x = normal(1, 32, 16, 16)
    x[0, 5, 6, 9] = np.nan
    want = np.zeros(x.shape, bool)
    want[:, :, 5:8, 8:11] = True
    assert (np.isnan(*outputs(path, x=x).values()) == want).all()


def test_an_integer_convolution_stays_exact(outputs):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (1, 24, 12, 12), np.uint8), rng.integers(0, 256, (32, 24, 3, 3), np.uint8)
    weights = {"dtype": "uint8", "shape": w.shape, "data": w.tolist()}
    work = graph(node("w", "Constant", value=weights), node("y", "ConvInteger", "x", "w"), x=x)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.int32), (3, 3), (2, 3))
    assert (outputs(work)["y"] == np.einsum("nchwij,fcij->nfhw", windows, w.astype(np.int32))).all()


def inverted_block(side):
    layers = (
        ("up", 8, 40, 1, {}),
        ("filter", 1, 40, 3, {"group": 40, "strides": [2, 2]}),
        ("down", 40, 12, 1, {}),
    )
    return Convolutions(8, side, *layers)


@pytest.mark.parametrize("side", [30, "side"])
def test_a_depthwise_block_is_one_kernel_at_any_batch_size(explain, outputs, tmp_path, side):
    path = inverted_block(side).save(tmp_path / "block.onnx")
    for batch in (1, 64):
        plan = explain(path, "--dim", f"batch={batch}")
        assert [len(cluster["nodes"]) for cluster in plan["clusters"]] == [6]
        assert set(reasons(plan, "chain").values()) >= {"depthwise-block"}
    assert_as_onnx_runtime(outputs, path, x=normal(3, 8, 30, 30))


def test_a_depthwise_block_on_a_small_image_is_left_apart(explain, tmp_path):
    assert reasons(explain(inverted_block(14).save(tmp_path / "block.onnx")), "chain") == {
        "filter": "small-image"
    }


def test_weights_that_must_be_copied_first_are_not_packed(outputs):
    x, taps, mix = normal(1, 16, 26, 26), normal(2, 1, 3, 3, seed=1), normal(4, 16, 1, 1, seed=2)
    work = graph(
        node("taps", "Constant", value=tensor(taps)),
        node("mix", "Constant", value=tensor(mix)),
        node("tiled", "Tile", "taps", [8, 1, 1, 1]),
        node("filtered", "Conv", "x", "tiled", group=16),
        node("y", "Conv", "filtered", "mix"),
        x=x,
    )
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    want = np.einsum("nchwij,cij,fc->nfhw", windows, np.tile(taps[:, 0], (8, 1, 1)), mix[:, :, 0, 0])
    assert_close(outputs(work), {"y": want})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("indices", [7, [[3, -1, 3], [0, 5, 9]]])
def test_a_gather_from_a_transposed_constant_copies_only_what_it_takes(explain, outputs, axis, indices):
    table = normal(30, 40)
    work = graph(
        node("table", "Constant", value=tensor(table)),
        node("turned", "Transpose", "table"),
        node("y", "Gather", "turned", "indices", axis=axis),
        indices=np.int64(indices),
    )
    np.testing.assert_array_equal(outputs(work)["y"], table.T.take(indices, axis))
    assert explain(work)["arena_bytes"] < table.nbytes


def test_a_transfer_into_attention_names_the_node_that_reads_it(graphrun):
    work = graph(
        node("scores", "MatMul", "x", "x"),
        node("weights", "Softmax", "scores"),
        node("values", "Neg", "x", device="gpu:0"),
        node("y", "MatMul", "weights", "values", device="cpu:0"),
        x=normal(4, 4),
    )
    (transfer,) = having(graphrun("partition", work, "--json").json["transfers"], tensor="values")
    assert transfer["consumers"] == ["y"]


def test_attention_stores_no_scores(explain, tmp_path):
    path = Transformer().save(tmp_path / "encoder.onnx")
    scores = Transformer.HEADS * 2000 * 2000 * 4
    assert explain(path, "--dim", "length=2000")["arena_bytes"] < scores / 10
    for flag in ("--disable-pass=chain", "--disable-pass=fuse"):
        assert explain(path, "--dim", "length=2000", flag)["arena_bytes"] > scores


@pytest.mark.parametrize("fetched", [[], ["scores"], ["weights"], ["kept"]])
def test_attention_is_chained_unless_a_value_inside_is_wanted(explain, outputs, fetched):
    q, k, v = normal(2, 5, 4), normal(2, 4, 7, seed=1), normal(2, 7, 3, seed=2)
    keep = (normal(5, 7, seed=3) > 0).astype(np.float32)
    work = graph(
        node("scores", "MatMul", "q", "k"),
        node("weights", "Softmax", "scores"),
        node("kept", "Mul", "keep", "weights"),
        node("y", "MatMul", "kept", "v"),
        outputs=["y", *fetched],
        **{"q": q, "k": k, "v": v, "keep": keep},
    )
    want = {"scores": q @ k}
    want["weights"] = np.exp(want["scores"]) / np.exp(want["scores"]).sum(-1, keepdims=True)
    want["kept"] = want["weights"] * keep
    want["y"] = want["kept"] @ v
    assert bool(having(explain(work)["decisions"], action="chained")) == (not fetched)
    assert_close(outputs(work), {name: want[name] for name in ["y", *fetched]})


@pytest.mark.parametrize("limit", ["avx2", "BASELINE"])
def test_an_older_instruction_set_gives_the_same_values(monkeypatch, outputs, plain, limit):
    monkeypatch.setenv("GRAPHRUN_MAX_ISA", limit)
    assert_as_onnx_runtime(outputs, plain, x=normal(1, 3, 21, 21))


@pytest.mark.parametrize("limit", ["avx512", "avx2", "baseline"])
def test_narrow_groups_of_each_width(monkeypatch, explain, outputs, tmp_path, limit):
    monkeypatch.setenv("GRAPHRUN_MAX_ISA", limit)
    layers = [
        ("two", 2, 48, 3, {"group": 24}),
        ("three", 3, 48, 3, {"group": 16}),
        ("four", 4, 48, 3, {"group": 12, "strides": [2, 2]}),
        ("eight", 8, 48, 5, {"group": 6, "dilations": [1, 2]}),
        ("sixteen", 16, 48, 3, {"group": 3}),
        ("fewer", 48, 20, 1, {}),
        ("ragged", 4, 20, 3, {"group": 5}),
    ]
    path = Convolutions(48, 27, *layers).save(tmp_path / "groups.onnx")
    narrow = {
        each["name"].split("/")[0] for each in having(explain(path)["nodes"], kernels=["narrow groups"])
    }
    assert narrow >= {"four", "ragged"}
    # A group must fit in a vector, so this also shows that the cap holds.
    assert not narrow & {"avx512": {"three"}, "avx2": {"sixteen"}, "baseline": {"eight", "sixteen"}}[limit]
    assert_as_onnx_runtime(outputs, path, x=normal(2, 48, 27, 27))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize(
    "widths", [((0, 0), (0, 0), (2, 1), (1, 3)), ((1, 0), (0, 0), (0, 2)), ((0, 0), (1, 1), (1, 1))]
)
def test_a_feature_map_is_padded_from_inside(outputs, mode, widths):
    x = normal(*(2, 17, 5, 6)[: len(widths)])
    work = graph(node("y", "Pad", "x", np.transpose(widths).ravel().tolist(), mode=mode), x=x)
    assert (outputs(work)["y"] == np.pad(x, widths, mode)).all()


def test_an_unknown_instruction_set_is_refused(monkeypatch, graphrun, plain):
    monkeypatch.setenv("GRAPHRUN_MAX_ISA", "avx3")
    assert "must be avx512, avx2 or baseline" in graphrun("run", plain, status=2).stderr


@pytest.mark.parametrize("limit", ["avx512", "avx2", "baseline"])
def test_sines_keep_their_digits_beside_their_zeros(monkeypatch, outputs, limit):
    monkeypatch.setenv("GRAPHRUN_MAX_ISA", limit)
    turns = (np.arange(-30_000, 30_000) * (np.pi / 2)).astype(np.float32)
    x = np.concatenate(
        [turns, np.nextafter(turns, np.inf), turns * np.float32(0.9), np.float32([1e30, 1e-30])]
    )
    model = graph(
        node("sin", "Sin", "x"),
        node("cos", "Cos", "x"),
        outputs=["sin", "cos"],
        inputs=[declare("x", x.shape)],
    )
    got = outputs(model, x=x)
    np.testing.assert_allclose(got["sin"], np.sin(x.astype(np.float64)), rtol=1e-6)
    np.testing.assert_allclose(got["cos"], np.cos(x.astype(np.float64)), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_transposes_are_right_in_whole_squares_and_beside_them(outputs, dtype):
    x = np.random.default_rng(0).integers(0, 256, (2, 53, 300)).astype(dtype)
    model = graph(node("y", "Transpose", "x", perm=[0, 2, 1]), inputs=[declare("x", x.shape, dtype)])
    np.testing.assert_array_equal(outputs(model, x=x)["y"], x.transpose(0, 2, 1))


def kernels_of(plan, name):
    return having(plan["nodes"], name=name)[0]["kernels"]


def test_a_pool_of_row_major_data_needs_no_copy(explain, outputs):
    x = normal(2, 20, 9, 30)
    work = graph(node("y", "MaxPool", "x", kernel_shape=[2, 3]), x=x)
    assert kernels_of(explain(work), "y") == ["separable pool"]
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 3))
    np.testing.assert_array_equal(outputs(work)["y"], windows.max((4, 5)))


def test_weights_that_a_transposed_batch_shares_are_packed_once(explain, outputs):
    x, w = normal(5, 7, 40), normal(40, 33, seed=1)
    nodes = [node("w", "Constant", value=tensor(w)), node("turned", "Transpose", "x", perm=[1, 0, 2])]
    work = graph(*nodes, node("y", "MatMul", "turned", "w"), x=x)
    assert kernels_of(explain(work), "y") == ["product, packed once"]
    assert_close(outputs(work), {"y": x.swapaxes(0, 1) @ w})


@pytest.mark.parametrize("spelled_out", [False, True])
def test_a_hard_swish_is_part_of_the_product_before_it(explain, outputs, spelled_out):
    x, w = normal(9, 20), normal(20, 33, seed=1)
    steps = [node("up", "Add", "h", 3), node("cut", "Clip", "up", 0, 6), node("gated", "Mul", "h", "cut")]
    last = [*steps, node("y", "Div", "gated", 6)] if spelled_out else [node("y", "HardSwish", "h")]
    work = graph(node("w", "Constant", value=tensor(w)), node("h", "MatMul", "x", "w"), *last, x=x)
    assert kernels_of(explain(work), "h") == ["product, packed once"]
    assert_close(outputs(work), {"y": x @ w * np.clip(x @ w + 3, 0, 6) / 6})


@pytest.mark.parametrize("channels", [3, 16])
def test_a_computed_image_is_resized_and_padded_in_either_layout(outputs, channels):
    x = normal(2, channels, 5, 40)
    nodes = [node("image", "Neg", "x"), node("padded", "Pad", "image", [0, 0, 1, 2] * 2, mode="reflect")]
    nodes += [node("repeated", "Resize", "image", None, [1.0, 1, 3, 2])]
    nodes += [node("halved", "Resize", "image", None, [1.0, 1, 1, 0.5], mode="linear")]
    want = {"padded": np.pad(-x, [(0, 0), (0, 0), (1, 1), (2, 2)], "reflect")}
    want |= {"repeated": -x.repeat(3, 2).repeat(2, 3), "halved": -(x[..., ::2] + x[..., 1::2]) / 2}
    assert_close(outputs(graph(*nodes, outputs=list(want), x=x)), want)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 4, 2), (2, 3, 3, 5)])
def test_expanded_indices_address_whole_rows_where_they_span_them(outputs, shape):
    x, updates, rows = normal(2, 6, 4, 5), normal(*shape, seed=1), np.int64([[4, -1, 0], [1, 3, 2]])
    work = graph(
        node("indices", "Expand", "rows", list(shape)),
        node("taken", "GatherElements", "x", "indices", axis=1),
        node("put", "ScatterElements", "x", "indices", "updates", axis=1),
        outputs=["taken", "put"],
        x=x,
        rows=rows[..., None, None],
        updates=updates,
    )
    place, put = np.s_[np.arange(2)[:, None], rows, : shape[2], : shape[3]], x.copy()
    put[place] = updates
    assert_close(outputs(work), {"taken": x[place], "put": put}, 0)


@pytest.mark.parametrize("points", [3, 20, 200])
@pytest.mark.parametrize("source", ["x", "computed"])
def test_a_grid_of_few_points_or_many_samples_alike(outputs, points, source):
    x = normal(2, 5, 9, 12)
    x[:, :, 0, 0] = np.nan
    places = np.random.default_rng(0).integers(-2, 12, (2, points, 2)) + np.array([0.25, 0.5])
    places[:, 0] = -1.5
    grid = np.float32((2 * places + 1) / [12, 9] - 1)[:, None]
    nodes = [node("computed", "Abs", "x"), node("y", "GridSample", source, "grid")]
    framed = np.pad(x if source == "x" else abs(x), [(0, 0), (0, 0), (2, 4), (2, 4)])
    left, top = np.moveaxis(np.floor(places).astype(int) + 2, 2, 0)
    corners = [(0, 0, 0.375), (0, 1, 0.125), (1, 0, 0.375), (1, 1, 0.125)]
    want = sum(framed[np.arange(2)[:, None], :, top + down, left + right] * k for down, right, k in corners)
    want[:, 0] = 0
    got = outputs(graph(*nodes, outputs=["y"], x=x, grid=grid))["y"]
    np.testing.assert_allclose(got[:, :, 0], want.swapaxes(1, 2), atol=1e-5)


def test_the_indices_of_a_wide_pool_take_memory_by_its_side_and_not_its_area(outputs):
    x = np.round(normal(1, 2, 60, 80) * 3)
    work = graph(node("y", "MaxPool", "x", kernel_shape=[25, 25]), outputs=["y:1"], x=x)
    windows = np.lib.stride_tricks.sliding_window_view(x, (25, 25), (2, 3)).reshape(1, 2, 36, 56, -1)
    down, right = np.divmod(windows.argmax(-1), 25)
    _, plane, top, left = np.indices(down.shape)
    (got,) = outputs(work, "--memory-limit=4MiB").values()
    np.testing.assert_array_equal(got, (plane * 60 + top + down) * 80 + left + right)


@pytest.mark.parametrize("boxes", [1, 40])
def test_a_few_regions_of_row_major_data_need_no_copy(explain, outputs, boxes):
    x, corners = normal(1, 6, 30, 30), np.float32([[4, 8, 8, 12]] * boxes)
    pooled = node("y", "RoiAlign", "x", "corners", "images", output_height=2, output_width=2)
    work = graph(pooled, x=x, corners=corners, images=np.zeros(boxes, np.int64))
    assert bool(having(explain(work)["decisions"], reason="channels-last")) == (boxes > 1)
    want = x[:, :, 8:12, 4:8].reshape(1, 6, 2, 2, 2, 2).mean((3, 5))
    assert_close(outputs(work), {"y": want.repeat(boxes, 0)})


def test_an_empty_tile_repeats_nothing(outputs):
    work = graph(node("y", "Tile", "x", [0, 10**12]), x=normal(2, 2))
    assert outputs(work)["y"].shape == (0, 2 * 10**12)
