"""`tune`, and the file that --config reads. The graphs only sleep, so a busy machine changes little."""

import json

import pytest

from tests.cli.support import FIXTURES, GRAPHS, declare, graph, having, node, warning_codes

FIXTURE = FIXTURES / "tuning_v1.json"
TINY = graph(node("y", "Neg", "x"), inputs=[declare("x", ["batch", 4])])


def sleepers(count, device=None):
    delays = [node(f"d{k}", "Delay", "x", us=20_000, device=device) for k in range(count)]
    return graph(*delays, node("y", "Sum", *(each["name"] for each in delays), device=device), x=[1.0])


def counts(result):
    return result["threads"], result["inter_op"], result["intra_op"], result["streams"]


@pytest.fixture
def tune(graphrun):
    return lambda *args, budget=0.3: graphrun("tune", *args, f"--budget={budget}", "--json").json


def test_it_finds_the_width_of_a_graph_and_config_applies_it(graphrun, tune, write_graph, tmp_path):
    path, saved = write_graph(sleepers(5)), tmp_path / "tuning.json"
    result = tune(path, "--intra-op=1", "--save", saved, budget=3)
    assert result["best"]["inter_op"] >= 5
    assert {entry["intra_op"] for entry in result["candidates"]} == {1}
    [serial] = having(result["candidates"], inter_op=1)
    assert serial["p50_us"] > result["best"]["p50_us"]
    run = graphrun("run", path, "--config", saved, "--json").json
    assert (counts(run), warning_codes(run)) == (counts(result["best"]), [])


def test_it_searches_streams_and_placement(graphrun, tune, write_graph, tmp_path):
    path, saved = write_graph(sleepers(3, "gpu:0")), tmp_path / "tuning.json"
    result = tune(path, "--sim-gpus=1", "--threads=1", "--save", saved, budget=3)
    assert {entry["streams"] for entry in having(result["candidates"], placement="follow")} == {1, 2, 3}
    assert having(result["candidates"], placement="cpu")
    assert result["best"]["streams"] == 3
    assert result["best"]["placement"] != "cpu"
    assert having(result["devices"], name="gpu:0", simulated=True)
    assert "config-other-machine" in warning_codes(graphrun("run", path, "--config", saved, "--json").json)


@pytest.mark.parametrize(
    "flag", ["--placement=follow", "--device=gpu:0", "--strict-placement", "--pin=y=gpu:0"]
)
def test_it_tries_no_placement_that_would_undo_a_flag(tune, flag):
    assert not having(tune(GRAPHS / "two_devices.json", "--sim-gpus=1", flag)["candidates"], placement="cpu")


def test_the_placer_is_a_candidate_where_it_has_a_choice(tune):
    result = tune(sleepers(2), "--sim-gpus=1", "--threads=1", budget=3)
    assert {entry["placement"] for entry in result["candidates"]} == {"follow", "auto"}
    assert result["best"]["placement"] == "auto"


def test_placements_that_come_to_the_same_are_timed_once(tune):
    assert {entry["placement"] for entry in tune(TINY)["candidates"]} == {"follow"}


def test_a_budget_that_is_too_small_times_the_default_and_says_what_it_left(graphrun, tune):
    result = tune(sleepers(4), budget=0.001)
    assert [entry["verdict"] for entry in result["candidates"][:2]] == ["best", "not-tried"]
    assert counts(result["best"]) == counts(graphrun("run", sleepers(4), "--json").json)
    assert "raise --budget" in graphrun("tune", sleepers(4), "--budget=0.001").stdout


def test_costs_are_not_measured_beyond_the_budget(tune):
    assert "costs-not-measured" in warning_codes(tune(sleepers(4), "--sim-gpus=1", budget=0.04))


def test_the_summary_has_the_grid_and_labels_simulated_devices(graphrun):
    said = graphrun("tune", GRAPHS / "two_devices.json", "--sim-gpus=1", "--budget=0.5").stdout
    for words in ("inter-op", "intra-op 1", "best       --inter-op=", "simulated"):
        assert words in said


def test_a_graph_that_is_planned_in_stages_can_be_tuned(tune):
    assert (
        tune(graph(node("where", "NonZero", "x"), node("y", "Neg", "where"), x=[1, 0]))["best"]["turns"] > 0
    )


def test_what_is_wrong_is_said_before_the_search(graphrun, tmp_path):
    assert "cannot write" in graphrun("tune", TINY, "--save", tmp_path / "no" / "t.json", status=2).stderr
    wide = graph(node("y", "Neg", "x"), inputs=[declare("x", [1, "tokens"])])
    assert "--dim tokens=N" in graphrun("tune", wide, status=2).stderr
    graphrun("tune", TINY, "--budget=0", status=2)
    assert '"y"' in graphrun("tune", graph(node("y", "Div", 1, "x"), x=[0]), status=1).stderr


def test_a_file_from_another_graph_or_other_inputs_gets_a_warning_and_is_used(graphrun, tune, tmp_path):
    saved = tmp_path / "tuning.json"
    tune(TINY, "--inter-op=3", "--save", saved)
    other = TINY | {"nodes": [node("y", "Abs", "x")]}
    for work, flags, wanted in [
        (TINY, ["--dim=batch=1"], []),
        (other, ["--dim=batch=1"], ["config-other-graph"]),
        (TINY, ["--dim=batch=2"], ["config-other-inputs"]),
        (TINY, ["--dim=batch=1", "--cpu-devices=2"], []),
    ]:
        result = graphrun("run", work, *flags, "--config", saved, "--json").json
        assert (warning_codes(result), result["inter_op"]) == (wanted, 3)
    assert "config-other-graph" in warning_codes(graphrun("explain", other, "--config", saved, "--json").json)


@pytest.mark.parametrize(
    ("flags", "wanted", "devices"),
    [
        ([], (3, 3, 1, 2), ["cpu:0"]),
        (["--intra-op=2", "--streams=1"], (3, 3, 2, 1), ["cpu:0"]),
        (["--inter-op=5"], (5, 5, 1, 2), ["cpu:0"]),
        (["--threads=1", "--streams=0"], (1, 1, 1, 4), ["cpu:0"]),
        (["--placement=follow"], (3, 3, 1, 2), ["cpu:0", "gpu:0"]),
        (["--device=gpu:0"], (3, 3, 1, 2), ["cpu:0", "gpu:0"]),
        (["--pin=y=gpu:0"], (3, 3, 1, 2), ["cpu:0", "gpu:0"]),
    ],
)
def test_a_stored_file_is_read_and_flags_override_it(graphrun, flags, wanted, devices):
    run = graphrun(
        "run", GRAPHS / "two_devices.json", "--sim-gpus=1", *flags, "--config", FIXTURE, "--json"
    ).json
    assert counts(run) == wanted
    assert [device["name"] for device in run["devices"]] == devices
    assert [code for code in warning_codes(run) if code.startswith("config")] == ["config-other-machine"]


def test_a_file_may_be_written_by_hand_and_saved_in_any_way(graphrun, tmp_path):
    text = '{\r\n  "graphrun_tuning": 1, // by hand\r\n  "inter_op": 3.0, "placement": "CPU",\r\n}'
    (tmp_path / "t.json").write_bytes(text.encode("utf-16"))
    run = graphrun("run", TINY, "--dim=batch=1", "--config", tmp_path / "t.json", "--json").json
    assert (run["inter_op"], warning_codes(run)) == (3, [])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"graphrun_tuning": 2, "new": 1}, "tuning format 2"),
        ({"graphrun_tuning": None}, "not a tuning file"),
        ({"inter-op": 2}, 'did you mean "inter_op"'),
        ({"threads": -1}, "a whole number from 0 to"),
        ({"streams": 1e12}, "a whole number from 0 to"),
        ({"placement": "gpu"}, "one of follow"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(refusal, change, words):
    assert words in refusal(TINY, "--config", json.loads(FIXTURE.read_text()) | change)
