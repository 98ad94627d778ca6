"""Seeded programs of nested loops, branches, variables and changing shapes do what Python does."""

import itertools
import random

import numpy as np
import pytest

from tests.cli.support import assert_close, body, graph, node

VARIABLES = {"u": 1, "v": 2}
DEVICES = [None, None, "cpu:0", "gpu:0", "gpu:1"]


class Writer:
    """Each method gives nodes, of which the last makes an int64 scalar, and a function that computes it.

    `names` are the values in scope. The function takes a dict that holds them and the variables.
    """

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.numbers = itertools.count()
        self.kinds = [self.arithmetic, self.arithmetic, self.assignment, *[self.sized] * (seed % 2)]

    def node(self, op, *inputs, **attrs):
        return node(f"n{next(self.numbers)}", op, *inputs, device=self.rng.choice(DEVICES), **attrs)

    def chain(self, first, *steps):
        """Nodes that each take the one before as their first input."""
        nodes = []
        for op, *others in steps:
            nodes.append(self.node(op, nodes[-1]["name"] if nodes else first, *others))
        return nodes

    def arithmetic(self, names, depth):
        a, b = self.rng.choices([*names, *VARIABLES], k=2)
        return self.chain(
            a, ("Sub", b), ("Mul", 3), ("Add", 1), ("Mod", 101)
        ), lambda s: ((s[a] - s[b]) * 3 + 1) % 101

    def assignment(self, names, depth):
        variable, value, adds = (
            self.rng.choice(list(VARIABLES)),
            self.rng.choice(names),
            self.rng.random() < 0.5,
        )

        def compute(s):
            s[variable] = s[value] + adds * s[variable]
            return s[variable]

        return [self.node("AssignAdd" if adds else "Assign", variable, value) | {"device": None}], compute

    def sized(self, names, depth):
        """By way of a vector whose length only the run can tell."""
        a = self.rng.choice(names)
        length = self.node("Mod", a, 5)
        counted = self.node("Range", 0, length["name"], 1)
        return [length, counted, self.node("ReduceSum", counted["name"], keepdims=0)], lambda s: sum(
            range(s[a] % 5)
        )

    def branch(self, names, depth):
        a = self.rng.choice([*names, *VARIABLES])
        test = self.chain(a, ("Mod", 2), ("Equal", 0))
        (then, even), (otherwise, odd) = self.block(names, depth - 1), self.block(names, depth - 1)
        choice = self.node(
            "If", test[-1]["name"], then_branch=body("", *then), else_branch=body("", *otherwise)
        )
        return [*test, choice | {"device": None}], lambda s: odd(s) if s[a] % 2 else even(s)

    def loop(self, names, depth):
        first, bound = self.rng.choices(names, k=2)
        i, carried = f"i{next(self.numbers)}", f"c{next(self.numbers)}"
        nodes, trip = self.block([*names, i, carried], depth - 1)
        test, following = self.chain(bound, ("Mod", 4), ("Greater", i)), self.node("Add", i, 1)
        steps = body(f"{carried} {i}", *nodes, following, outputs=[nodes[-1]["name"], following["name"]])

        def compute(s):
            s[carried] = s[first]
            for number in range(s[bound] % 4):
                s[i] = number
                s[carried] = trip(s)
            return s[carried]

        return [
            self.node("While", first, 0, cond=body(f"{carried} {i}", *test), body=steps) | {"device": None}
        ], compute

    def block(self, names, depth, least=1):
        nodes, steps = [], {}
        for _ in range(self.rng.randint(least, least + 2)):
            kind = self.rng.choice(self.kinds + [self.branch, self.loop, self.loop] * (depth > 0))
            more, compute = kind([*names, *steps], depth)
            nodes += more
            steps[nodes[-1]["name"]] = compute

        def compute_all(s):
            for name, compute in steps.items():
                s[name] = compute(s)
            return s[name]

        return nodes, compute_all


@pytest.mark.parametrize("seed", range(60))
def test_a_program_does_what_python_does(outputs, seed):
    writer = Writer(seed)
    nodes, compute = writer.block(["x", "y"], depth=3, least=3)
    state, last = VARIABLES | {"x": 3, "y": 6}, nodes[-1]["name"]
    for _ in range(2):
        compute(state)
    work = graph(*nodes, outputs=[last, *VARIABLES], variables=VARIABLES, x=3, y=6)
    flags = writer.rng.choice([[], ["--sim-gpus=2", f"--sim-shuffle={seed}"]])
    got = outputs(work, "--steps=2", f"--warmup={seed % 5}", f"-O{seed % 3}", *flags)
    assert_close(got, {name: np.int64(state[name]) for name in work["outputs"]})
