"""Grows a random program from the grammar, prints it, and lists the smaller ones near it."""

import dataclasses
import random
import re
import textwrap
from typing import NamedTuple

from tests.fuzz import grammar
from tests.fuzz.cases import PARAMETERS, Case

HOLE = re.compile(r"\{(\w+)\}")
BLOCKS = ("block", "loop", "rows")
MODES = ["value"] * 8 + ["grad"] * 8 + ["later", "later", "descent", "hvp", "jvp"]
DTYPES = ["float32", "int8", "uint8", "int16", "int32", "uint32", "int64", "bool"]
LENGTHS = [0, 1, *[2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 21, 32, 33, 37, 41, 64, 70] * 2]
PROGRAMS_FOR_A_SOLVE = 40  # a solver is slow to compile
MOST_ITERATIONS = 700  # of an innermost loop, so that the interpreter keeps up


class Tree(NamedTuple):
    """Text whose `{0}`, `{1}`... stand for its parts. A block's parts are its statements."""

    kind: str
    text: str
    parts: tuple = ()

    def __str__(self):
        if self.kind == "block":
            return "\n" + textwrap.indent("\n".join(map(str, self.parts)) or "pass", "    ")
        return self.text.format(*self.parts)

    def descendants(self):
        for part in self.parts:
            yield part
            yield from part.descendants()

    @property
    def loop_depth(self):
        loops = len(re.findall(r"\b(for|while|helper)\b", self.text))
        return loops + max([part.loop_depth for part in self.parts], default=0)

    def smaller(self):
        """Trees one step simpler, the boldest steps first."""
        if self.kind == "block":
            for k, statement in enumerate(self.parts):
                inner = [part.parts for part in statement.parts if part.kind == "block"]
                for replacement in [(), *inner]:
                    yield self._replace(parts=self.parts[:k] + replacement + self.parts[k + 1 :])
        elif self.kind in grammar.INPUTS:
            if self.text != grammar.INPUTS[self.kind][0]:
                yield Tree(self.kind, grammar.INPUTS[self.kind][0])
            yield from (tree for tree in self.descendants() if tree.kind == self.kind)
        for k, part in enumerate(self.parts):
            for simpler in part.smaller():
                yield self._replace(parts=(*self.parts[:k], simpler, *self.parts[k + 1 :]))


class Scope(NamedTuple):
    leaves: dict
    depth: int = 0
    in_loop: bool = False
    in_row: bool = False


def _joined(*tables):
    kinds = sorted({kind for table in tables for kind in table})
    return {kind: [leaf for table in tables for leaf in table.get(kind, [])] for kind in kinds}


class Grower:
    def __init__(self, rng):
        self.rng = rng
        self.statements_left = rng.choice([2, 3, 4, 5, 7])
        # Each program draws on a few templates, so that they meet one another often.
        self.statements = rng.sample(grammar.STATEMENTS, 14)

    def fill(self, kind, template, scope, size):
        names = {hole: f"{hole[-1].lower()}{scope.depth}" for hole in HOLE.findall(template)}
        bound = {hole[-1]: [name] * 6 for hole, name in names.items() if hole.startswith("new_")}
        parts, shared = [], {}

        def replace(match):
            hole = match[1]
            if hole.startswith("new_"):
                return names[hole]
            if hole not in shared or not hole[-1].isdigit():
                shared[hole] = len(parts)
                if hole in BLOCKS:
                    parts.append(self.inner_block(hole, scope, bound))
                else:
                    parts.append(self.expression(hole[0], scope, size))
            return f"{{{shared[hole]}}}"

        return Tree(kind, HOLE.sub(replace, template), tuple(parts))

    def expression(self, kind, scope, size):
        stops = 0.75 if kind in "IJG" else 0.55 if kind in "VWM" else 0.3
        if kind not in grammar.EXPRESSIONS or size == 0 or self.rng.random() < stops:
            if kind not in "CS" or size == 0:
                return Tree(kind, self.rng.choice(scope.leaves[kind]))
        return self.fill(kind, self.rng.choice(grammar.EXPRESSIONS[kind]), scope, size - 1)

    def inner_block(self, hole, scope, bound):
        scope = scope._replace(depth=scope.depth + 1, leaves=_joined(scope.leaves, bound))
        if hole == "loop":
            return self.block(scope._replace(in_loop=True), most=3)
        if hole == "block":
            return self.block(scope, most=2)
        outer = scope.leaves if self.rng.random() < 0.15 else grammar.INPUTS
        scope = Scope(_joined(outer, grammar.ROW_VARIABLES), scope.depth, False, True)
        ending = Tree("statement", self.rng.choice(grammar.ROW_ENDINGS))
        return Tree("block", "", (*self.block(scope, most=3).parts, ending))

    def block(self, scope, most):
        parts = [self.statement(scope)]
        while len(parts) < most and self.statements_left > 0 and self.rng.random() < 0.7:
            parts.append(self.statement(scope))
        return Tree("block", "", tuple(parts))

    def statement(self, scope):
        self.statements_left -= 1
        nests = scope.depth < 3 and self.statements_left >= 0
        choices = [
            (grammar.ROW_STATEMENTS if scope.in_row else self.statements, 5 if scope.depth else 3),
            (grammar.LOOPS, 2.5 * nests),
            (grammar.BRANCHES, 1.5 * nests),
            (grammar.ROW_LOOPS, (0.6 if scope.depth else 2) * (nests and not scope.in_row)),
            (grammar.JUMPS, 1.2 * (scope.in_loop and nests)),
            (grammar.EXITS, 0.25),
        ]
        (templates,) = self.rng.choices(*zip(*choices))
        return self.fill("statement", self.rng.choice(templates), scope, self.rng.choice([1, 2, 2]))


def _mentions(text, name):
    return re.search(rf"\b{name}\b", text) is not None


@dataclasses.dataclass(frozen=True)
class Program:
    body: Tree
    starts: dict
    results: tuple
    settings: Case  # all but the source

    @property
    def case(self):
        body = str(self.body)
        used = [name for name in self.starts if _mentions(body, name)]
        results = [name for name in used if name in self.results]
        if self.settings.mode == "value":
            result = f"[{', '.join(results)}]"
        else:
            shares = [grammar.STARTS[name][1] for name in results]
            shares += ["x @ cn"] * ("x" in self.results) + ["cn @ A @ cm"] * ("A" in self.results)
            result = " + ".join(shares) or "s"
        lines = ["n, m = A.shape", *[f"{name} = {self.starts[name]}" for name in used]]
        source = "\n    ".join([f"def f({', '.join(PARAMETERS)}):", *lines])
        source += f"{body}\n    return RESULT\n".replace("RESULT", result)
        source = grammar.SOLVER_IMPORTS * _mentions(body, "(integrate|optimize|sparse)") + source
        helpers = [h for h in grammar.HELPERS if _mentions(body, re.search(r"def (\w+)", h)[1])]
        return self.settings._replace(source=source + "".join(h.strip() + "\n" for h in helpers))

    def smaller(self):
        for settings in self.settings.simpler():
            yield dataclasses.replace(self, settings=settings)
        for body in self.body.smaller():
            yield dataclasses.replace(self, body=body)
        for name in self.results:
            rest = tuple(other for other in self.results if other != name)
            yield dataclasses.replace(self, results=rest)


def _shape(rng, body, least):
    depth = body.loop_depth
    if depth == 0 and ".T" not in str(body) and rng.random() < 0.04:
        return rng.randrange(100_000, 200_000), rng.choice([1, 2, 3])
    while True:
        n, m = rng.choice(LENGTHS), rng.choice(LENGTHS[: rng.choice([8, 14, 21, 21])])
        n, m = max(n, least), max(m, least)
        work = max(n, m) * max(m, n // 3, 2) ** max(depth - 1, 0)
        if work <= MOST_ITERATIONS or max(n, m) <= max(least, 2):
            return n, m


def program_from(seed):
    rng = random.Random(seed)
    grower, scope = Grower(rng), Scope(_joined(grammar.INPUTS, grammar.VARIABLES))
    body = grower.block(scope, most=4)
    if (seed + 1) % PROGRAMS_FOR_A_SOLVE == 0:
        solve = grower.fill("statement", rng.choice(grammar.SOLVES), scope, 2)
        body = body._replace(parts=(*body.parts, solve))
    starts = {name: rng.choice(options) for name, (options, _) in grammar.STARTS.items()}
    results = [name for name in starts if rng.random() < 0.85]
    results += [name for name in "xA" if re.search(rf"\n +{name}\b", str(body))]
    mode = rng.choice(MODES)
    # A second length of five or more becomes a run-time extent, which then serves from two up.
    shortest = (0, 5, 2) if rng.random() < 0.08 else (0,)
    settings = Case(
        source="",
        mode=mode,
        shapes=[_shape(rng, body, least) for least in shortest],
        data=seed,
        dtype=rng.choice(DTYPES),
        constant=rng.choice(["", "", "", "xA", "yws", "xyA"]),
        nonfinite=rng.random() < (0.15 if mode == "value" else 0.03),
        strided=rng.random() < 0.08,
        lanes=rng.choice([4, 4, 4, 4, 2, 2, 8]),
        threads=rng.random() < 0.15,
        checkpoints=rng.random() < 0.25,
    )
    if mode not in ("value", "descent") and not settings.nonfinite and rng.random() < 0.4:
        settings = settings._replace(special=True)
    return Program(body, starts, tuple(results), settings)
