"""Files as people have them: saved another way, misnamed, not fetched, or naming files elsewhere."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.cli.support import assert_close, declare, graph, node

X = np.arange(6, dtype=np.float32).reshape(2, 3)
COPY = graph(node("y", "Identity", "x"), inputs=[declare("x", [2, 3])])
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1000\n"


def save_model(path, location=None):
    """A model whose output is its one weight, X, which lies at `location` if that is given."""
    weight = numpy_helper.from_array(X, "w")
    if location:
        onnx.external_data_helper.set_external_data(weight, location)
        weight.ClearField("raw_data")
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, X.shape)
    model = helper.make_model(
        helper.make_graph([helper.make_node("Identity", ["w"], ["y"])], "g", [], [result], [weight])
    )
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    "save",
    [
        lambda file: np.save(file, np.asfortranarray(X)),
        lambda file: np.lib.format.write_array(file, X, version=(2, 0)),
        lambda file: np.savez_compressed(file, x=X),
    ],
    ids=["Fortran order", "version 2 header", "compressed"],
)
def test_arrays_are_the_same_however_they_were_saved_and_whatever_their_name(outputs, tmp_path, save):
    with (tmp_path / "x.bin").open("wb") as file:
        save(file)
    assert_close(outputs(COPY, "--load-inputs", tmp_path / "x.bin"), {"y": X}, 0)


def test_a_model_is_told_by_its_content(outputs, tmp_path):
    assert_close(outputs(save_model(tmp_path / "model.pb")), {"y": X}, 0)


def test_a_git_lfs_pointer_is_refused_as_one(refusal, tmp_path):
    (tmp_path / "pointer").write_text(POINTER)
    assert "Git LFS pointer" in refusal(tmp_path / "pointer")
    assert "Git LFS pointer" in refusal(save_model(tmp_path / "model.onnx", "pointer"))


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("kind", ["onnx", "json"])
def test_weights_outside_the_folder_need_a_flag(graphrun, outputs, tmp_path, absolute, kind):
    inside, outside = tmp_path / "model", tmp_path / "weights"
    inside.mkdir()
    outside.mkdir()
    location = str(outside / "w.npy") if absolute else "../weights/w.npy"
    model = inside / f"model.{kind}"
    if kind == "onnx":
        X.tofile(outside / "w.npy")
        save_model(model, location)
    else:
        np.save(outside / "w.npy", X)
        model.write_text(json.dumps(graph(node("y", "Constant", value={"file": location}))))
    for command in (["run", model], ["convert", model, tmp_path / "copy.json"]):
        assert "--allow-folder" in graphrun(*command, status=2).stderr
        graphrun(*command, "--allow-folder", inside, status=2)
        graphrun(*command, "--allow-folder", outside)
    assert_close(outputs(tmp_path / "copy.json"), {"y": X}, 0)
