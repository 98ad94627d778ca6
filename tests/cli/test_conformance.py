"""Every node case of the onnx package, through the command line, at -O0 and at -O2."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.cli.support import ROOT
from tests.conformance.operators import page
from tests.conformance.operators.cases import FOLDER, Case, all_cases
from tests.conformance.operators.engines import PASSED, graphrun_outcomes, run_graphrun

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


DIFFERING = [Case(FOLDER / f"test_{name}") for name, kind, _ in LISTED if kind == "differs"]


def passes_with(graphrun_binary, case, wanted):
    case = Case(case.folder)
    case.wanted = wanted
    return set(graphrun_outcomes(graphrun_binary, [case])[case.name]) == {PASSED}


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.needs_recognizing], ids=lambda case: case.name
)
def test_without_recognizing_a_log_softmax_we_agree_with_onnxs_reference(graphrun_binary, case):
    computed = dict(zip(case.wanted, ReferenceEvaluator(str(case.path)).run(None, case.inputs), strict=True))
    assert case.fault_in(computed)
    case = Case(case.folder)
    case.wanted = computed
    assert run_graphrun(graphrun_binary, case, ["-O0"]) == PASSED


def exact_inverse_dft(x):
    exact = np.fft.ifft(x @ [1, 1j], axis=1)
    return np.stack([exact.real, exact.imag], -1)


def exact_causal_attention(q, k, v):
    weights = np.tril(np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])))
    return weights / weights.sum(3, keepdims=True) @ v


@pytest.mark.parametrize("case", DIFFERING, ids=lambda case: case.name)
def test_a_case_that_differs_does_so_only_by_its_stored_round_off(graphrun_binary, case):
    ((name, stored),) = case.wanted.items()
    given = [value.astype(np.float64) for value in case.inputs.values() if value.ndim > 0]
    exact = (
        exact_inverse_dft(*given) if case.name.startswith("dft_inverse") else exact_causal_attention(*given)
    )
    np.testing.assert_allclose(stored, exact, rtol=2 * np.finfo(stored.dtype).eps, atol=1e-5)
    assert passes_with(graphrun_binary, case, {name: exact.astype(stored.dtype)})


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
        ("log1p_small_inputs_float32", lambda x: x + np.float32(1e-9)),
        ("celu_bfloat16", lambda x: (x * 1.04).astype(x.dtype)),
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
