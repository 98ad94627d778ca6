"""Traces, as Perfetto's trace processor reads them."""

import json

import pytest

from tests.browser.trace_processor import TraceProcessor
from tests.cli.support import GRAPHS, graph, having, node, spans

PROBLEMS = "select name, value from stats where severity in ('error', 'data_loss') and value > 0"
FAILING = graph(
    node('<"a">\\\n\u4e2d', "Delay", "x", us=10), node("b", "Gather", '<"a">\\\n\u4e2d', "i"), x=[1.0], i=[5]
)


@pytest.fixture(scope="module")
def perfetto(browser):
    context = browser.new_context()
    context.set_default_timeout(120_000)
    yield TraceProcessor(context)
    context.close()


@pytest.mark.parametrize(
    ("work", "flags", "status"),
    [
        (GRAPHS / "two_devices.json", "--sim-gpus=1 --steps=3", 0),
        (GRAPHS / "train_adam.json", "--sim-gpus=2", 0),
        (GRAPHS / "train_host_region.json", "--sim-gpus=2 --steps=2", 0),
        (GRAPHS / "collatz.json", "--steps=3 --trace-limit=100", 0),
        (GRAPHS / "branches.json", "--inter-op=4", 0),
        (FAILING, "", 1),
    ],
)
def test_a_trace_loads_with_all_its_events_and_no_errors(graphrun, perfetto, tmp_path, work, flags, status):
    path = tmp_path / "trace.json"
    graphrun("run", work, "--trace", path, *flags.split(), status=status)
    events = json.loads(path.read_text())["traceEvents"]
    assert perfetto.load(path) == ""
    assert perfetto.query(PROBLEMS) == []
    slices = perfetto.query("select name, category, depth from slice")
    assert sorted(slices) == sorted((span["name"], span["cat"], 0) for span in spans(events)) != []
    arrows = perfetto.query(
        "select a.category as first, b.category as second from flow"
        " join slice a on a.id = slice_out join slice b on b.id = slice_in"
    )
    assert arrows == [("send", "recv")] * len(having(events, ph="s"))


def test_the_trace_processor_notices_a_bad_trace(perfetto, tmp_path):
    arrow_from_nowhere = {"name": "a", "cat": "c", "ph": "s", "id": 1, "pid": 1, "tid": 1, "ts": 1}
    (tmp_path / "bad.json").write_text(json.dumps({"traceEvents": [arrow_from_nowhere]}))
    perfetto.load(tmp_path / "bad.json")
    assert perfetto.query(PROBLEMS) != []
