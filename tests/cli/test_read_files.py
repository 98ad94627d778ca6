"""A file that a command reads is not written over, and a change to it does not pass for a result."""

import json
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file, save_file

from tests.cli.support import FIXTURES, declare, graph, node, warning_codes

COUNT = 1 << 18  # A file of so many floats is mapped.
WEIGHTS = (np.arange(COUNT) % 1000).astype(np.float32)
ONE = np.ones(1, np.float32)
WRITING_FLAGS = ["--save-inputs", "--save-outputs", "--save-variables", "--trace", "--report"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def save_array(path, array):
    with path.open("wb") as file:
        np.save(file, array)


@pytest.fixture
def everything(tmp_path):
    """A folder with a file for each way to read one. Every name ends in .json, so that any flag takes it."""
    work = graph(
        node("w", "Constant", value={"file": "weights.json"}),
        node("y", "Sum", "x", "z", "w", "v"),
        inputs=[declare("x", [1]), declare("z", [1])],
        variables={"v": [1.0]},
    )
    texts = {
        "graph": work,
        "inputs": {"x": {"file": "named.json"}},
        "input": [1],
        "checkpoint": {"v": [1]},
        "gold": {"y": [4]},
        "config": {"graphrun_tuning": 1},
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(text))
    for name in ("weights", "named"):
        save_array(tmp_path / f"{name}.json", ONE)
    return tmp_path


READ_ALL = [
    "graph.json",
    "--load-inputs=inputs.json",
    "--input=z=input.json",
    "--load-variables=checkpoint.json",
]
RUN_ALL = [*READ_ALL, "--expect=gold.json", "--config=config.json"]
READ = ["graph", "weights", "inputs", "named", "input", "checkpoint", "gold", "config"]
REPLACEABLE = {("--save-outputs", "inputs"): {"y"}, ("--save-variables", "checkpoint"): {"v"}}


@pytest.mark.parametrize("flag", WRITING_FLAGS)
def test_no_flag_saves_over_a_file_that_the_run_reads(graphrun, everything, flag):
    before = contents(everything)
    for name in READ:
        if (flag, name) not in REPLACEABLE:
            said = graphrun("run", *RUN_ALL, flag, f"{name}.json", status=2, cwd=everything).stderr
            assert f"would overwrite {name}.json" in said
    assert contents(everything) == before


@pytest.mark.parametrize(("flag", "name"), REPLACEABLE)
def test_outputs_may_replace_the_inputs_and_a_checkpoint_a_checkpoint(graphrun, everything, flag, name):
    graphrun("run", *RUN_ALL, flag, f"{name}.json", cwd=everything)
    assert set(json.loads((everything / f"{name}.json").read_text())) == REPLACEABLE[flag, name]


def test_inputs_that_are_also_the_reference_are_not_replaced(refusal, write_graph):
    values = write_graph({"x": [1.0], "y": [-1.0]})
    flags = ["--load-inputs", values, "--expect", values, "--save-outputs", values]
    assert "overwrite" in refusal(graph(node("y", "Neg", "x"), x=[2.0]), *flags)


def test_tune_saves_over_no_file_that_it_reads(graphrun, everything):
    for name in set(READ) - {"gold", "config"}:
        said = graphrun("tune", *READ_ALL, "--save", f"{name}.json", status=2, cwd=everything).stderr
        assert "overwrite" in said


def test_a_read_file_is_known_under_any_other_name(graphrun, everything):
    (everything / "soft.json").symlink_to("gold.json")
    (everything / "hard.json").hardlink_to(everything / "gold.json")
    (everything / "here").symlink_to(".")
    (everything / "sub").mkdir()
    for name in ["soft.json", "hard.json", "here/gold.json", "sub/../gold.json", everything / "gold.json"]:
        said = graphrun("bench", *RUN_ALL, "--save-outputs", name, status=2, cwd=everything).stderr
        assert "overwrite" in said


def test_two_flags_cannot_meet_through_a_link_to_a_file_that_is_not_there_yet(refusal, tmp_path):
    (tmp_path / "link.json").symlink_to("new.json")
    flags = ["--trace", tmp_path / "new.json", "--save-outputs", tmp_path / "link.json"]
    assert "two flags name this file" in refusal(graph(node("y", "Neg", "x"), x=[2.0]), *flags)


@pytest.mark.parametrize("name", ["input_0.pb", "output_0.pb"])
def test_the_files_of_a_test_data_folder_are_not_written_over(refusal, tmp_path, name):
    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    onnx.save_tensor(numpy_helper.from_array(ONE), folder / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(-ONE), folder / "output_0.pb")
    (tmp_path / "link.npz").symlink_to(folder / name)
    run = [graph(node("y", "Neg", "x"), x=[2.0]), "--load-inputs", tmp_path, "--expect", tmp_path]
    assert "overwrite" in refusal(*run, "--trace", folder / name)
    assert "overwrite" in refusal(*run, "--save-outputs", tmp_path / "link.npz")


@pytest.mark.parametrize("command", ["run", "tune", "explain", "partition", "check"])
def test_the_dumps_of_the_passes_replace_no_file_that_was_read(graphrun, write_graph, tmp_path, command):
    work, folder = write_graph(graph(node("y", "Neg", "x"), x=[2.0])), tmp_path / "dumps"
    graphrun("explain", work, "--dump-passes", folder)
    dump = max(folder.iterdir())
    shutil.copy(work, dump)
    assert "overwrite" in graphrun(command, dump, "--dump-passes", folder, status=2).stderr
    if command not in ("run", "tune"):
        shutil.copy(FIXTURES / "machine_v1.json", dump)
        said = graphrun(command, work, "--machine", dump, "--dump-passes", folder, status=2).stderr
        assert "overwrite" in said


def lookup_model(path, external):
    """y = w[index], where w is WEIGHTS. The weights are read in every step."""
    made = helper.make_graph(
        [helper.make_node("Gather", ["w", "index"], ["y"])],
        "lookup",
        [helper.make_tensor_value_info("index", TensorProto.INT64, [1])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    model = helper.make_model(made, opset_imports=[helper.make_opsetid("", 21)])
    onnx.save(model, path, save_as_external_data=external, location="w.data")
    return path


@pytest.mark.parametrize(
    ("target", "side", "flags"),
    [("net.json", "net.weights.safetensors", []), ("net.onnx", "net.onnx.data", ["--external-data"])],
)
def test_convert_replaces_only_the_weights_of_the_graph_that_it_replaces(
    graphrun, write_graph, outputs, tmp_path, target, side, flags
):
    source = lookup_model(tmp_path / "source.onnx", external=False)
    weightless = write_graph(graph(node("y", "Neg", "x"), x=[2.0]))
    target, side = tmp_path / target, tmp_path / side

    def assert_refused():
        before = contents(tmp_path)
        assert side.name in graphrun("convert", source, target, *flags, status=2).stderr
        assert contents(tmp_path) == before

    side.write_text("precious")
    assert_refused()
    target.write_text("not a graph")
    assert_refused()
    graphrun("convert", weightless, target, *flags)  # It has no weights to write.
    assert_refused()
    side.unlink()
    side.symlink_to("nowhere")
    assert_refused()
    side.unlink()
    graphrun("convert", source, target, *flags)
    side.write_text("damaged")
    graphrun("convert", source, target, *flags)
    assert outputs(target, index=[123])["y"] == [123]


def rewrite(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\x40" * (path.stat().st_size - 8192))


def rewrite_and_keep_the_time(path):
    before = path.stat()
    rewrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def move_and_rewrite(path):
    rewrite(path.rename(path.with_name("moved")))


def truncate(path):
    os.truncate(path, 0)


def replace(path):
    shutil.copy(path, path.with_name("new"))
    rewrite(path.with_name("new"))
    path.with_name("new").rename(path)


def link_and_protect(path):
    path.with_name("backup").hardlink_to(path)
    path.chmod(0o400)


HARMFUL = [rewrite, rewrite_and_keep_the_time, move_and_rewrite, truncate]
HARMLESS = [replace, os.unlink, link_and_protect]
INDEX = COUNT // 2


@pytest.fixture
def disturbed(command_line, tmp_path):
    """disturbed(change, graph, *flags) calls `change` after the graph is loaded and before its first step."""

    def run(change, *args):
        # The run cannot get past --save-inputs until the pipe has a reader.
        gate = tmp_path / "gate.safetensors"
        os.mkfifo(gate)
        command = command_line("run", *args, "--save-inputs", gate, "-v", "--json")
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            assert any("planned and loaded" in line for line in process.stderr)
            change()
            with subprocess.Popen(["cat", gate], stdout=subprocess.DEVNULL) as reader:
                said = process.communicate(timeout=60)[0]
                reader.kill()
        return process.returncode, json.loads(said)

    return run


@pytest.mark.parametrize("change", [rewrite, truncate])
@pytest.mark.parametrize("flag", ["--load-inputs=", "--input=x="])
def test_inputs_keep_the_values_that_they_had_at_the_start(disturbed, tmp_path, flag, change):
    np.save(tmp_path / "x.npy", WEIGHTS)
    work = graph(node("y", "ReduceMax", "x", keepdims=0), inputs=[declare("x", [COUNT])])
    status, result = disturbed(lambda: change(tmp_path / "x.npy"), work, f"{flag}{tmp_path}/x.npy")
    assert (status, result["outputs"][0]["data"]) == (0, [999])


def test_a_reference_keeps_the_values_that_it_had_at_the_start(disturbed, tmp_path):
    gold, work = tmp_path / "gold.npy", graph(node("y", "Expand", "x", [COUNT]), x=[1.0])
    np.save(gold, WEIGHTS)
    assert disturbed(lambda: np.save(gold, np.ones_like(WEIGHTS)), work, "--expect", gold)[0] == 3


@pytest.fixture(params=["inside the model", "external data", "a JSON graph's", "a checkpoint"])
def mapped(request, tmp_path):
    """A file that holds WEIGHTS, and the arguments of a run that looks one of them up."""
    index = f"--input=index=[{INDEX}]"
    if request.param == "inside the model":
        return tmp_path / "m.onnx", [lookup_model(tmp_path / "m.onnx", external=False), index]
    if request.param == "external data":
        return tmp_path / "w.data", [lookup_model(tmp_path / "m.onnx", external=True), index]
    path = tmp_path / "w.safetensors"
    save_file({"w": WEIGHTS}, path)
    work = graph(node("y", "Gather", "w", "index"), inputs=[declare("index", [1], "int64")])
    if request.param == "a checkpoint":
        work["variables"] = [{"name": "w", "value": {"shape": [COUNT], "fill": 0}}]
        return path, [work, index, "--load-variables", path, "--warmup=1"]
    work["nodes"].insert(0, node("w", "Constant", value={"file": path.name}))
    return path, [work, index]


@pytest.mark.parametrize("change", HARMFUL)
def test_weights_that_change_during_a_run_end_it_with_nothing_saved(disturbed, mapped, tmp_path, change):
    (path, arguments), saved = mapped, tmp_path / "saved"
    saved.mkdir()
    flags = [f"{flag}={saved}/{flag[2:]}.json" for flag in WRITING_FLAGS[1:]]
    status, result = disturbed(lambda: change(path), *arguments, *flags)
    assert status == 1
    assert f"{path}: it was rewritten or truncated" in result["error"]
    assert not list(saved.iterdir())


@pytest.mark.parametrize("change", HARMLESS)
def test_weights_that_are_replaced_or_removed_keep_their_first_values(disturbed, mapped, change):
    path, arguments = mapped
    status, result = disturbed(lambda: change(path), *arguments)
    assert (status, result["outputs"][0]["data"]) == (0, [WEIGHTS[INDEX]])


@pytest.mark.parametrize("change", [rewrite, truncate])
def test_a_long_run_ends_soon_after_its_weights_change(running, mapped, change):
    path, arguments = mapped
    process = running(*arguments, "--duration=600")
    process.wait_until_busy()
    change(path)
    assert f"{path}: it was rewritten or truncated" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements"])
def test_constant_indices_that_turn_wild_end_the_run_without_a_crash(disturbed, tmp_path, op):
    path = tmp_path / "indices.npy"
    np.save(path, np.arange(COUNT))
    operands = ["x", "indices", *(["x"] if op == "ScatterElements" else [])]
    indices = node("indices", "Constant", value={"file": path.name})
    work = graph(indices, node("y", op, *operands), inputs=[declare("x", [COUNT])])
    status, result = disturbed(lambda: rewrite(path), work)
    assert status == 1
    assert f"{path}: it was rewritten or truncated" in result["error"]


def test_a_bus_error_from_elsewhere_still_ends_the_process(running, tmp_path):
    process = running(lookup_model(tmp_path / "m.onnx", external=True), "--duration=600")
    process.wait_until_busy()
    resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
    process.send_signal(signal.SIGBUS)
    assert process.wait(timeout=60) == -signal.SIGBUS


def test_a_model_may_have_more_weight_files_than_the_process_has_descriptors(graphrun, tmp_path):
    names = [f"w{k}" for k in range(150)]
    np.save(tmp_path / "w.npy", np.ones(COUNT // 4, np.float32))
    for name in names:
        (tmp_path / name).hardlink_to(tmp_path / "w.npy")
    constants = [node(name, "Constant", value={"file": name}) for name in names]
    work = graph(*constants, node("sum", "Sum", *names), node("y", "ReduceMax", "sum", keepdims=0))
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))}
    assert graphrun("run", work, "--json", **limit).json["outputs"][0]["data"] == [150]


def test_a_late_bfloat16_output_is_saved_to_npz_with_its_values(graphrun, tmp_path):
    work = graph(
        node("where", "NonZero", "x"), node("y", "Cast", "where", to="bfloat16"), x=[0.0, 1.0, 0.0, 1.0]
    )
    result = graphrun("run", work, "--save-outputs", tmp_path / "y.npz", "--json").json
    assert warning_codes(result) == ["output-widened"]
    assert np.load(tmp_path / "y.npz")["y"].tolist() == [[1, 3]]


@pytest.mark.parametrize("flag", ["--save-outputs", "--save-variables"])
@pytest.mark.parametrize(
    ("name", "file"), [("__metadata__", "a.safetensors"), ("n" * 70_000, "a.npz")], ids=["reserved", "long"]
)
def test_a_name_that_the_format_cannot_hold_is_refused_before_the_run(refusal, tmp_path, flag, name, file):
    work = graph(node("y", "Delay", name, us=1e9), variables={name: [1.0]}, outputs=["y", name])
    assert file in refusal(work, flag, tmp_path / file)


def test_a_large_checkpoint_replaces_the_one_that_it_came_from(graphrun, tmp_path):
    path = tmp_path / "state.safetensors"
    save_file({"v": WEIGHTS}, path)
    work = graph(node("y", "AssignAdd", "v", 1))
    work["variables"] = [{"name": "v", "value": {"shape": [COUNT], "fill": 0}}]
    graphrun("run", work, "--load-variables", path, "--save-variables", path, "--trace", tmp_path / "t.json")
    np.testing.assert_array_equal(load_file(path)["v"], WEIGHTS + 1)
