"""The sweep of the operators: that it leaves none out, and that it notices what it is there to notice."""

import dataclasses

import numpy as np

from bench.operators import catalog, measure, sweep
from bench.operators.case import case, x
from bench.operators.measure import Times


def test_every_operator_is_swept_or_has_a_reason(graphrun):
    known = {op["name"] for op in graphrun("ops", "--json").json["ops"] if op["family"] != "TensorFlow"}
    left_out = {name for names in catalog.LEFT_OUT.values() for name in names.split()}
    assert known - left_out == catalog.operators()
    assert left_out <= known
    assert [each.op for each in catalog.cases(1)] == [each.op for each in catalog.cases(sweep.FACTOR)]


def test_a_case_is_timed_in_both_engines_and_a_wrong_result_is_noticed(graphrun_binary, monkeypatch):
    monkeypatch.setattr(measure, "peak_gflops_per_s", lambda *_: 100)
    monkeypatch.setattr(measure, "STREAMED_ELEMENTS", [16, 64])
    rig = measure.Rig(graphrun_binary, 1, 1, 0.001)
    product = case("MatMul", x(100, 50), x(50, 20))
    times = rig.time(product, True)
    assert times.ours > 0 and times.theirs > 0 and not times.wrong
    assert times.limit >= 2 * 100 * 50 * 20 / 100e3
    assert rig.time(case("Expm1", x(9)).but(opset=29), True).theirs is None

    monkeypatch.setattr(measure, "their_turn", lambda *_: (1, {"out0": np.zeros((100, 20), np.float32)}))
    assert rig.time(product, True).wrong
    assert rig.time(product.but(slack=0.5), True).wrong
    assert not rig.time(product.but(slack=1000), True).wrong


def test_short_rows_do_not_count_and_fast_growth_is_marked():
    neg = case("Neg", x(1))
    short, long = Times(10, 5, 2, False), Times(100, 400, 20, False)
    results = [
        sweep.Result(neg, [short, long]),
        sweep.Result(neg, [short, dataclasses.replace(long, ours=400)]),
    ]
    assert [result.speeds() for result in results] == [[None, 4], [None, 1]]
    assert [result.row()["growth"] for result in results] == ["10.0", "**40.0**"]
    assert sweep.summary(results)["geometric mean"] == "2.00"
