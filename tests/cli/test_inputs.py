"""Inputs that the user does not give are generated so that the model accepts them."""

import numpy as np
import pytest

from tests.cli.support import declare, graph, node

TABLE = list(range(12))


@pytest.fixture
def generated(graphrun, tmp_path):
    def run(work, *flags):
        graphrun("run", work, "--save-inputs", tmp_path / "inputs.npz", *flags)
        return dict(np.load(tmp_path / "inputs.npz"))

    return run


def identities(*inputs):
    return graph(*(node(f"y{k}", "Identity", given["name"]) for k, given in enumerate(inputs)), inputs=inputs)


@pytest.mark.parametrize(
    ("steps", "ids"),
    [
        ([node("i", "Add", "ids", 2)], range(10)),
        ([node("i", "Sub", "ids", 100)], range(100, 112)),
        ([node("i", "Sub", 11, "ids")], range(12)),
        ([node("i", "Div", "ids", 2)], range(24)),
        ([node("a", "Mul", "ids", 3), node("i", "Add", "a", [0, 1, 2])], range(4)),
        ([node("a", "Range", 0, 5, 1), node("i", "Add", "ids", "a")], range(8)),
        ([node("i", "Add", "ids", "ids")], range(6)),
        ([node("i", "Concat", [[0]], "ids", axis=0)], range(12)),
        (
            [
                node("below", "Less", "ids", 0),
                node("a", "Add", "ids", 12),
                node("i", "Where", "below", "a", "ids"),
            ],
            range(12),
        ),
    ],
)
def test_ids_take_every_value_that_keeps_a_computed_index_in_its_table(generated, steps, ids):
    work = graph(*steps, node("y", "Gather", TABLE, "i"), inputs=[declare("ids", [500, 1], "int64")])
    assert set(generated(work)["ids"].ravel()) == set(ids)


def test_masks_lengths_positions_and_scales_go_by_their_names(generated):
    got = generated(
        identities(
            declare("input", ["batch", "phonemes"], "int64"),
            declare("attention_mask", ["batch", "phonemes"], "int64"),
            declare("position_ids", ["batch", "phonemes"], "int64"),
            declare("input_lengths", ["batch"], "int64"),
            declare("scales", [3]),
            declare("use_cache_branch", [1], "bool"),
        ),
        "--dim=batch=2",
        "--dim=phonemes=3",
    )
    del got["input"]
    assert {name: value.tolist() for name, value in got.items()} == {
        "attention_mask": [[1, 1, 1]] * 2,
        "position_ids": [[0, 1, 2]] * 2,
        "input_lengths": [3, 3],
        "scales": [1, 1, 1],
        "use_cache_branch": [False],
    }


def test_lengths_follow_a_sequence_whose_batch_comes_second(generated):
    work = identities(declare("x", [7, 2, 5]), declare("sequence_lens", [2], "int32"))
    assert generated(work)["sequence_lens"].tolist() == [7, 7]


def test_a_dimension_named_as_a_sum_is_that_sum(generated):
    work = identities(
        declare("mask", [1, "past + new + 1"]), declare("a", [1, "past"]), declare("b", [1, "new"])
    )
    assert generated(work, "--dim=past=4")["mask"].shape == (1, 6)


def weights(*shape):
    return {"constants": {"name": "w", "value": {"shape": shape, "fill": 1}}}


def test_a_dimension_that_the_weights_fix_is_found_and_reported(graphrun):
    work = graph(node("y", "Conv", "x", "w"), inputs=[declare("x", ["batch", "bins", "time"])]) | weights(
        4, 80, 1
    )
    done = graphrun("run", work, "--json")
    assert done.json["inputs"][0]["shape"] == [1, 80, 1]
    assert '"bins" is taken as 80' in done.stderr


def test_an_image_that_cannot_be_one_pixel_gets_the_usual_size(generated):
    image = declare("x", ["batch", "num_channels", "height", "width"])
    work = graph(node("y", "Conv", "x", "w", strides=[16, 16]), inputs=[image]) | weights(2, 3, 16, 16)
    assert generated(work)["x"].shape == (1, 3, 224, 224)


def test_a_fault_that_no_size_mends_is_reported_at_size_1(refusal):
    work = graph(node("y", "MatMul", "x", "w"), inputs=[declare("x", [2, "n", 3])]) | weights(4, 4)
    assert "[2,1,3]" in refusal(work)


def test_an_image_gets_a_usual_size_whatever_its_dimensions_are_called(generated):
    work = graph(
        node("y", "Conv", "x", np.ones((1, 3, 3, 3)).tolist()), inputs=[declare("x", ["N", 3, "H", "W"])]
    )
    assert generated(work)["x"].shape == (1, 3, 224, 224)
