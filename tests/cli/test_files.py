"""Files as people have them: saved another way, misnamed, not fetched, or naming files elsewhere."""

import json
import shlex
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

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


@pytest.fixture
def folders(tmp_path):
    """A model's folder, and one beside it whose file `w` holds X as a .npy does, and `raw` as bare bytes."""
    inside, outside = tmp_path / "model", tmp_path / "private"
    inside.mkdir()
    outside.mkdir()
    with (outside / "w").open("wb") as file:
        np.save(file, X)
    X.tofile(outside / "raw")
    return inside, outside


@pytest.mark.parametrize("way", ["a file", "a folder", "two links"])
@pytest.mark.parametrize("kind", ["onnx", "json"])
def test_a_link_out_of_the_models_folder_needs_a_flag(graphrun, outputs, folders, tmp_path, kind, way):
    (inside, outside), name = folders, "raw" if kind == "onnx" else "w"
    (inside / "a file").symlink_to(outside / name)
    (inside / "a folder").symlink_to("../private")
    (inside / "two links").symlink_to("a file")
    location, model = f"{way}/{name}" if way == "a folder" else way, inside / f"model.{kind}"
    if kind == "onnx":
        save_model(model, location)
    else:
        model.write_text(json.dumps(graph(node("y", "Constant", value={"file": location}))))
    for command in (["run", model], ["check", model], ["convert", model, tmp_path / "copy.json"]):
        assert f"--allow-folder {outside}" in graphrun(*command, status=2).stderr
        graphrun(*command, "--allow-folder", inside, status=2)
    assert not (tmp_path / "copy.json").exists()
    assert_close(outputs(model, "--allow-folder", outside), {"y": X}, 0)


def test_a_link_out_of_an_allowed_folder_is_refused(refusal, folders, tmp_path):
    (inside, outside), shared = folders, tmp_path / "shared"
    shared.mkdir()
    (shared / "raw").symlink_to(outside / "raw")
    said = refusal(save_model(inside / "model.onnx", "../shared/raw"), "--allow-folder", shared)
    assert f"--allow-folder {outside}" in said


@pytest.mark.parametrize("flag", ["--load-inputs=", "--input=x=", "--expect="])
def test_a_link_that_a_file_of_values_names_needs_a_flag(graphrun, folders, flag):
    inside, outside = folders
    (inside / "link").symlink_to(outside / "w")
    (inside / "values.json").write_text('{"file": "link"}')
    run = ["run", graph(node("y", "Identity", "x"), x=X), f"{flag}{inside}/values.json"]
    assert "--allow-folder" in graphrun(*run, status=2).stderr
    graphrun(*run, "--allow-folder", outside)


@pytest.mark.parametrize("linked", ["file", "set"])
def test_a_link_out_of_a_test_data_folder_needs_a_flag(graphrun, folders, linked):
    inside, outside = folders
    (inside / "copy.json").write_text(json.dumps(COPY))
    shutil.copy(outside / "w", outside / "input_0.pb")
    if linked == "file":
        (inside / "input_0.pb").symlink_to(outside / "input_0.pb")
    else:
        (inside / "test_data_set_0").symlink_to(outside)
    run = ["run", inside / "copy.json", "--load-inputs", inside]
    assert "--allow-folder" in graphrun(*run, status=2).stderr
    graphrun(*run, "--allow-folder", outside)


def test_a_link_to_one_of_several_sets_needs_a_flag(graphrun, folders):
    inside, outside = folders
    (inside / "copy.json").write_text(json.dumps(COPY))
    for name in ("input_0.pb", "output_0.pb"):
        onnx.save_tensor(numpy_helper.from_array(X), outside / name)
    shutil.copytree(outside, inside / "test_data_set_0")
    (inside / "test_data_set_1").symlink_to(outside)
    run = ["run", inside / "copy.json", "--load-inputs", inside, "--expect", inside]
    assert "--allow-folder" in graphrun(*run, status=2).stderr
    graphrun(*run, "--allow-folder", outside)


def test_a_download_cache_made_of_links_needs_no_flag(graphrun, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    (snapshot / "test_data_set_0").mkdir(parents=True)
    save_model(blobs / "1", "model.data")
    X.tofile(blobs / "2")
    onnx.save_tensor(numpy_helper.from_array(X, "y"), blobs / "3")
    (snapshot / "model.onnx").symlink_to("../../blobs/1")
    (snapshot / "model.data").symlink_to("../../blobs/2")
    (snapshot / "test_data_set_0" / "output_0.pb").symlink_to("../../../blobs/3")
    (tmp_path / "latest").symlink_to(snapshot)
    graphrun("run", "model.onnx", "--expect", ".", cwd=snapshot)
    graphrun("run", tmp_path / "latest" / "model.onnx", "--expect", snapshot / "test_data_set_0")


def save_with_fp8(path):
    entries = {
        "x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "odd": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [24, 26]},
    }
    header = json.dumps(entries).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + X.tobytes() + b"\x38\x40")


def npz_with(odd):
    return lambda path: np.savez(path, odd=odd, x=X)


def save_with_a_note(path):
    np.savez(path, x=X)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("odd", "made on a Tuesday")


@pytest.mark.parametrize(
    "save",
    [
        save_with_fp8,
        npz_with(np.array(["cat", "dog"])),
        npz_with(np.array([1j])),
        npz_with(np.array([{}])),
        npz_with(np.zeros(1, [("a", "f4")])),
        save_with_a_note,
    ],
    ids=["FP8", "strings", "complex", "objects", "structured", "no array"],
)
def test_a_member_of_an_unsupported_type_matters_only_if_it_is_wanted(outputs, refusal, tmp_path, save):
    path = tmp_path / "mixed.npz"
    save(path)

    def constant(key):
        return graph(node("y", "Constant", value={"file": path.name, "key": key}))

    def variable(name):
        return graph(node("y", "Identity", name), variables={name: 0 * X})

    assert_close(outputs(constant("x")), {"y": X}, 0)
    assert_close(outputs(COPY, "--load-inputs", path), {"y": X}, 0)
    assert_close(outputs(variable("x"), "--load-variables", path), {"y": X}, 0)
    both = graph(node("y", "Add", "x", "odd"), x=X, odd=X)
    assert 'member "odd"' in refusal(constant("odd"))
    assert 'member "odd"' in refusal(both, "--load-inputs", path)
    assert 'member "odd"' in refusal(variable("odd"), "--load-variables", path)
    assert 'member "odd"' in refusal(graph(node("odd", "Neg", "x"), x=X), "--expect", path)


def test_a_reference_may_hold_text_but_no_numbers_that_go_unchecked(graphrun, tmp_path):
    path, work = tmp_path / "gold.npz", graph(node("odd", "Neg", "x"), node("y", "Neg", "odd"), x=X)
    np.savez(path, x=X, y=X, author=np.array("a script"))
    np.savez(tmp_path / "x.npz", x=X, author=np.array("a script"))
    graphrun("run", work, "--expect", path, f"--input=x={tmp_path / 'x.npz'}")
    save_with_fp8(path)
    assert "F8_E4M3" in graphrun("run", work, "--expect", path, status=2).stderr


@pytest.fixture
def in_64_mib(command_line):
    """Runs graphrun where the cgroup's files, which a private mount has made up, give a limit of 64 MiB."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    places = [shlex.quote(place) for _, place, kind, *_ in mounts if kind in ("cgroup", "cgroup2")]
    script = "".join(
        f"mount -t tmpfs none {at} && echo {64 << 20} | tee {at}/memory.max >{at}/memory.limit_in_bytes && "
        for at in places
    )
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script + 'exec "$@"', "sh"]
    if not places or not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("a mount namespace cannot be made")
    return lambda *args, **options: subprocess.run(
        [*prefix, *command_line(*args)], capture_output=True, check=False, **options
    )


def test_what_a_file_may_expand_to_is_bounded_by_the_cgroup(in_64_mib, tmp_path):
    size = 40 << 20
    np.savez_compressed(tmp_path / "x.npz", x=np.zeros(size, np.uint8))
    work = graph(node("y", "ReduceMax", "x"), inputs=[declare("x", [size], "uint8")])
    filled = graph(node("y", "Constant", value={"dtype": "uint8", "shape": [size], "fill": 1}))
    for done in (
        in_64_mib("run", work, "--load-inputs", tmp_path / "x.npz"),
        in_64_mib("run", filled),
        in_64_mib("run", "/dev/stdin", input=bytes(size)),
    ):
        assert done.returncode == 2
        assert b"32.0 MiB, half of" in done.stderr
