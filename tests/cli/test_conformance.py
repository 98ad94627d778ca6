"""Every node case of the onnx package, through the command line, at -O0 and at -O2."""

import numpy as np
import pytest

from tests.cli.support import ROOT
from tests.conformance.operators import page
from tests.conformance.operators.cases import FOLDER, Case, all_cases
from tests.conformance.operators.engines import PASSED, graphrun_outcomes

CASES = all_cases()
LINES = (ROOT / "tests/conformance/operators/failing.txt").read_text().splitlines()
LISTED = [line.split(maxsplit=2) for line in LINES if line and not line.startswith("#")]
UNLISTED = {case.name for case in CASES} - {name for name, _, _ in LISTED}


@pytest.fixture(scope="module")
def outcomes(graphrun_binary):
    return graphrun_outcomes(graphrun_binary, CASES)


def test_every_case_off_the_list_passes(outcomes):
    faults = [f"{name}: {each}" for name in sorted(UNLISTED) for each in outcomes[name] if each != PASSED]
    assert not faults, "\n".join(faults)


def test_every_case_on_the_list_ends_as_it_says(outcomes):
    faults = [
        f"{name}: {each}"
        for name, kind, words in LISTED
        for each in outcomes[name]
        if each.kind not in ("refused", "differs") or each.kind != kind or words not in each.detail
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", [name for name, kind, _ in LISTED if kind == "differs"])
def test_a_listed_case_that_is_not_refused_has_a_stored_answer_less_exact_than_ours(graphrun_binary, name):
    case = Case(FOLDER / f"test_{name}")
    assert name.startswith("dft_inverse")
    exact = np.fft.ifft(case.inputs["x"].astype(np.float64) @ [1, 1j], axis=1)
    exact = np.stack([exact.real, exact.imag], -1).astype(np.float32)
    np.testing.assert_allclose(case.wanted["y"], exact, rtol=0, atol=1e-5)
    case.wanted = {"y": exact}
    assert set(graphrun_outcomes(graphrun_binary, [case])[name]) == {PASSED}


def test_the_manual_has_the_present_operators_and_counts(graphrun_binary):
    hint = "run ./dev conformance --write"
    assert page.read_table("operators") == page.operator_table(graphrun_binary), hint
    assert page.read_table("counts").startswith(
        page.count_table([page.count_row("graphrun", CASES, UNLISTED)])
    ), hint


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("add", lambda x: x * np.float32(1.002)),
        ("add", lambda x: x.astype(np.float64)),
        ("add", lambda x: x[None]),
        ("add", lambda x: x * np.float32("nan")),
        ("shape", lambda x: x + 1),
        ("bernoulli", lambda x: x / 2),
        ("training_dropout", lambda x: x / 2),
        ("training_dropout_default", np.zeros_like),
    ],
)
def test_the_judge_sees_a_wrong_result(name, spoil):
    case = Case(FOLDER / f"test_{name}")
    assert case.fault_in(case.wanted) is None
    assert case.fault_in({key: spoil(value) for key, value in case.wanted.items()})
