"""Graphs of very many nodes are planned and run without recursion."""

import resource

import pytest

from tests.cli.support import graph, node

LENGTH = 20_000

LINKS = {
    "arithmetic": lambda name, before, k: node(name, "Add", before, "x"),
    "reshapes": lambda name, before, k: node(name, "Reshape", before, [1] * (1 + k % 2)),
    "transposes": lambda name, before, k: node(name, "Transpose", before),
    "control edges": lambda name, before, k: node(name, "Add", "x", "x", after=[before]),
}
RESULTS = {"arithmetic": 2 * (LENGTH + 2), "reshapes": 4, "transposes": 4, "control edges": 4}


def small_stack():
    """It leaves 13 bytes for each node, which is less than any call takes."""
    resource.setrlimit(resource.RLIMIT_STACK, (256 << 10, 256 << 10))


@pytest.mark.parametrize("kind", LINKS)
def test_a_long_chain_needs_no_deep_stack(graphrun, kind):
    links = [LINKS[kind](f"n{k + 1}", f"n{k}", k) for k in range(LENGTH)]
    ends = [node("y", "Add", f"n{LENGTH}", f"n{LENGTH}"), node("n0", "Add", "x", "x")]
    # The last node comes first in the file, so that sorting the nodes must go all the way down.
    work = graph(*ends, *reversed(links), outputs=["y"], x=[1.0])
    result = graphrun("run", work, "--json", "--threads=1", preexec_fn=small_stack).json
    assert result["outputs"][0]["data"] == [RESULTS[kind]]
