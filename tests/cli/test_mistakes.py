"""Slips in a graph that is written by hand, or on the command line."""

import numpy as np
import pytest

from tests.cli.support import GRAPHS, declare, graph, node, repeat

FUSION = GRAPHS / "fusion.json"


@pytest.mark.parametrize(
    ("work", "meant"),
    [
        (graph(node("y", "MatMull", "image", "image"), image=[[1.0]]), "MatMul"),
        (graph(node("y", "Relu", "imgae"), image=[1.0]), "image"),
        (graph(node("y", "Softmax", "x", axsi=0), x=[1.0]), "axis"),
        (graph({"name": "y", "op": "Relu", "input": ["x"]}, x=[1.0]), "inputs"),
        (graph(node("y", "Relu", "x"), x=[1.0]) | {"varaibles": []}, "variables"),
        (graph(node("result", "Relu", "x"), outputs=["reslut"], x=[1.0]), "result"),
        (graph(node("first", "Neg", "x"), node("y", "Neg", "x", after=["frist"]), x=[1.0]), "first"),
        (graph(node("y", "Cast", "x", to="flaot32"), x=[1.0]), "float32"),
        (
            graph(repeat("loop", 2, {"value": "x"}, node("y", "Neg", "valeu"), results=["y"]), x=[1.0]),
            "value",
        ),
    ],
)
def test_a_misspelling_is_refused_with_the_nearest_name(refusal, work, meant):
    said = refusal(work)
    assert "graph0.json" in said and f'did you mean "{meant}"' in said


def test_one_input_needs_no_brackets(outputs):
    assert outputs(graph({"name": "y", "op": "Neg", "inputs": "x"}, x=[1]))["y"] == [-1]


def test_each_unknown_dimension_is_a_symbol_of_its_own(outputs):
    work = graph(
        node("y", "Concat", "a", "b", axis=0), inputs=[declare("a", [-1, None]), declare("b", [-1, None])]
    )
    assert outputs(work, a=np.ones((2, 3), np.float32), b=np.ones((4, 3), np.float32))["y"].shape == (6, 3)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "Unsqueeze"])
def test_an_attribute_that_became_an_input_is_shown_as_one(refusal, op):
    assert '"inputs": ["x", [1]]' in refusal(graph(node("y", op, "x", axes=[1]), x=[[1.0]]))


def test_random_tensors_without_seeds_differ_and_repeat(outputs):
    random = {"shape": [8], "random": "normal"}
    nodes = [node(name, "Constant", value=random) for name in "ab"] + [
        node(name, "RandomNormal", shape=[8]) for name in "cd"
    ]
    work = graph(*nodes, outputs=list("abcdvw")) | {
        "variables": [{"name": name, "value": random} for name in "vw"]
    }
    first, again, other = outputs(work), outputs(work), outputs(work, "--seed=1")
    assert len({value.tobytes() for value in first.values()}) == 6
    assert all((first[name] == again[name]).all() for name in first)
    assert (first["c"] != other["c"]).all()


@pytest.mark.parametrize("factor", [0.5, "half"])
def test_an_integer_times_a_fraction_suggests_cast(refusal, factor):
    said = refusal(graph(node("y", "Mul", "x", factor), x=np.array([1], np.int32), half=0.5))
    assert '"y"' in said and "int32" in said and "Cast" in said


def test_a_fault_in_a_body_is_not_hidden_by_a_whole_number_first_value(refusal):
    nodes = [node("sum", "Add", "total", "x"), node("bad", "Reshape", "sum", [2])]
    assert '"loop/bad"' in refusal(graph(repeat("loop", 2, {"total": 0}, *nodes, results=["bad"]), x=0.5))


def test_a_cycle_is_refused_with_its_nodes(refusal):
    said = refusal(graph(node("one", "Neg", "two"), node("two", "Neg", "one")))
    assert "cycle" in said and "one" in said and "two" in said


def test_a_later_format_version_is_refused_by_number(refusal):
    assert "format 2" in refusal(graph(node("y", "Neg", 1)) | {"graphrun": 2})


@pytest.mark.parametrize("scope", ["", "loop/"])
def test_check_lists_every_problem(graphrun, scope):
    work = graph(
        node("operator", "Rleu", "x"),
        node("source", "Relu", "missing"),
        node("key", "Relu", "x") | {"devcie": "cpu"},
        node("attribute", "Softmax", "x", axes=0),
        node("shapes", "MatMul", "x", [[1, 2]]),
        node("types", "Not", "x"),
        node("victim", "Relu", "shapes"),
        x=[[1.0, 2.0]],
    )
    if scope:
        work |= {"nodes": [repeat("loop", 2, {}, *work["nodes"])], "outputs": ["loop"]}
    done = graphrun("check", work, "--json", status=2)
    assert not done.json["valid"]
    named = sorted(problem.split('node "')[1].split('"')[0] for problem in done.json["problems"])
    assert named == [scope + name for name in ("attribute", "key", "operator", "shapes", "source", "types")]
    assert "6 problems" in graphrun("check", work, status=2).stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--interop=2", '"--inter-op"'),
        ("--inter-op=-1", "--inter-op"),
        ("--threads=1.5", "whole number"),
        ("--steps=0", "--steps"),
        ("--timeout=nan", "--timeout"),
        ("--seed=-1", "--seed"),
        ("-O3", "-O"),
        ("--placement=best", "follow"),
        ("--device=tpu:0", '"tpu:0"'),
        ("--pin=gate", "GLOB=DEVICE"),
        ("--pin=gaet=cpu", '"gate"'),
        ("--fetch=gaet", '"gate"'),
        ("--target=none*", '"none*"'),
        ("--dim=bacth=2", '"batch"'),
        ("--dim=batch=many", '"many"'),
        ("--dim=batch=2 --input=x=[[1,2,3,4]]", '"batch"'),
        ("--input=y=[1]", '"y"'),
        ("--input=x=[1,2]", "[batch,4]"),
        ("--input=x=[1,", '"x"'),
        ("--input=x=absent.npy", "absent.npy"),
        ("--disable-pass=fsue", "fuse"),
        ("--log=fsue", "fuse"),
        ("--memory-limit=lots", '"lots"'),
        ("--save-outputs=out.txt", ".npz"),
        ("--trace=absent/trace.json", "absent"),
        ("--expect=absent.json", "absent.json"),
    ],
)
def test_a_bad_flag_is_refused_by_name(graphrun, tmp_path, flags, words):
    done = graphrun("run", FUSION, "--json", *flags.split(), status=2, cwd=tmp_path)
    assert words in done.stderr and words in done.json["error"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "--help"),
        (["--json", "ops"], "after the command"),
        (["rnu"], '"run"'),
        (["run"], "GRAPH"),
        (["run", "absent.json"], "absent.json"),
    ],
)
def test_a_bad_command_is_refused(graphrun, words, said):
    assert said in graphrun(*words, status=2).stderr


@pytest.mark.parametrize("flag", ["--expect", "--load-inputs", "--save-variables", "--trace", "--steps"])
def test_an_empty_value_does_not_switch_a_flag_off(refusal, flag):
    assert flag in refusal(FUSION, flag, "")


@pytest.mark.parametrize(
    "flags", ["--rtol=0.1", "--placement=cpu --device=gpu", "--placement=cpu --pin=gate=gpu"]
)
def test_a_flag_that_has_no_effect_gets_a_warning(graphrun, flags):
    warnings = graphrun("run", FUSION, "--sim-gpus=1", "--json", *flags.split()).json["warnings"]
    assert [warning["code"] for warning in warnings] == ["flag-ignored"]


def test_strict_placement_refuses_a_pin_in_a_later_stage_before_running(refusal):
    grow = repeat(
        "loop", 2, {"v": "x"}, node("twice", "Concat", "v", "v", axis=0, device="gpu"), results=["twice"]
    )
    assert '"loop/twice"' in refusal(graph(grow, outputs=["loop:1"], x=[1.0]), "--strict-placement")
