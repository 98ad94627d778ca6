"""The profile, its findings, and the trace of a run that fails."""

import json

import pytest

from tests.cli.support import graph, node, spans


def names_in(path):
    return [span["name"] for span in spans(json.loads(path.read_text())["traceEvents"], cat="op")]


@pytest.mark.parametrize("machine", [[], ["--sim-gpus=1", "--device=gpu:0"]], ids=str)
def test_a_failed_run_leaves_the_trace_of_what_ran(graphrun, tmp_path, machine):
    work = graph(
        node("first", "Delay", "x", us=10),
        node("bad", "Gather", "first", "i"),
        node("never", "Delay", "bad", us=10),
        x=[1.0, 2.0],
        i=[5],
    )
    done = graphrun("run", work, "--trace", tmp_path / "t.json", *machine, status=1)
    assert names_in(tmp_path / "t.json") == ["first", "bad"] and '"bad"' in done.stderr
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [span["name"] for span in spans(events, failed=True)] == ([] if machine else ["bad"])


def test_a_run_that_times_out_leaves_the_trace_of_what_ran(graphrun, tmp_path):
    work = graph(node("long", "Delay", "x", us=600e6), node("never", "Delay", "long", us=10), x=[1.0])
    graphrun("run", work, "--trace", tmp_path / "t.json", "--timeout=1", status=1)
    assert names_in(tmp_path / "t.json") == ["long"]


def test_a_failure_in_the_warm_up_says_why_there_is_no_trace(graphrun, tmp_path):
    work = graph(node("bad", "Gather", "x", "i"), x=[1.0, 2.0], i=[5])
    done = graphrun("bench", work, "--trace", tmp_path / "t.json", status=1)
    assert "--warmup=0" in done.stderr and not (tmp_path / "t.json").exists()
