"""The operations that a derivative passes through, and that can be tied."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from withgrad.ir.algebra import ASIDE
from withgrad.ir.builder import Builder
from withgrad.ir.effects import Summary, read_by, written_by
from withgrad.ir.formulas import Term, evaluate
from withgrad.ir.nodes import BUFFER, Block, Node, Value, walk
from withgrad.ir.operations import OPERATIONS, is_pure
from withgrad.ops import ties
from withgrad.ops.ties import ORDERINGS, POWERS, TIES, Kind, Site
from withgrad.passes.derive.activity import derivative_flow, is_real, reachable
from withgrad.passes.derive.compressed import Compressed
from withgrad.passes.derive.forward import Columns
from withgrad.passes.derive.regions import Path, path_to

Edges = dict[Node, list[Node]]
REQUESTS = ("backward", "forward", "pattern")
_QUOTIENTS = ("divide", "reciprocal")


def requests_in(block: Block) -> list[Node]:
    return [node for node in walk(block) if node.op in REQUESTS]


def marks_of(request: Node) -> tuple[Node, ...]:
    return OPERATIONS[request.op].keeps(request)


def outputs_of(request: Node) -> tuple[Value, ...]:
    if request.op == "pattern":
        return (Compressed.of(request).output,)
    return request.args[:1] if request.op == "backward" else Columns.of(request).outputs


def mark_made_by(node: Node) -> Node | None:
    if node.op == "copy" and node.attr == "track":
        return node.args[0]  # type: ignore[no-any-return]
    return node if node.op == "track" else None


class Region:
    """All that leads from tracked inputs to one request, those of the requests inside included."""

    def __init__(self, request: Node, program: Block) -> None:
        self.request, self.marks = request, set(marks_of(request))
        whole_path = path_to(request, program)
        while True:
            self.path, self.start = self._from_first_mark(whole_path)
            self.inner = requests_in(self.statements)
            more = {mark for inner in self.inner for mark in marks_of(inner)}
            if more <= self.marks:
                break
            self.marks |= more
        forward, backward = _flows(self.statements)
        self.varied = reachable(self.marks, forward)
        sizes = {
            n for n in walk(self.statements) if ties.gives_a_size(n.op, n.args[n.op == "gemm" :])
        }
        sizes |= {n.args[0] for n in sizes if n.op == "gemm"}
        self.signed = reachable(
            self.marks, {x: [y for y in ys if y not in sizes] for x, ys in forward.items()}
        )
        quotients = [n for n in self.varied if n.op in _QUOTIENTS and self.moves(n.args[-1])]
        self.quotients, self.deciding = (
            reachable(quotients, forward),
            _deciding([*self.statements, request]),
        )
        self.useful = reachable(filter(is_real, outputs_of(request)), backward)
        self.sites = {node: site for node in walk(self.statements) if (site := self._site(node))}
        self.searches = set(self._searches()) if self.sites else set()
        self.numbers = {site: k for k, site in enumerate(dict.fromkeys(self.sites.values()))}

    def _from_first_mark(self, path: Path) -> tuple[Path, int]:
        for depth, (block, last) in enumerate(path):
            for position, node in enumerate(block[: block.index(last)]):
                if any(mark_made_by(inner) in self.marks for inner in walk([node])):
                    return path[depth:], position
        return path[-1:], path[-1][0].index(self.request)

    @property
    def segments(self) -> list[Block]:
        """The statements of each enclosing block that run before the request."""
        return [
            block[self.start * (depth == 0) : block.index(last)]
            for depth, (block, last) in enumerate(self.path)
        ]

    @property
    def statements(self) -> Block:
        return [node for segment in self.segments for node in segment]

    def moves(self, value: Value) -> bool:
        return type(value) is Node and value in self.varied

    def gap(self, b: Builder, node: Node, operands: tuple[Value, ...]) -> tuple[Term, Term]:
        return ties.gap(_name(node), self.moves(node.args[0]), *_constants(b, operands))

    def is_tied(self, b: Builder, node: Node, operands: tuple[Value, ...]) -> Term:
        side = 0 if self.moves(node.args[0]) else 1
        if _name(node) in ORDERINGS and node.args[side] in self.signed:
            terms = _constants(b, operands)
            return ties.is_exactly_tied(terms[side], terms[1 - side])  # type: ignore[no-any-return]
        return ties.is_tied(*self.gap(b, node, operands))  # type: ignore[no-any-return]

    def may_be_tied(self, b: Builder, node: Node) -> Value:
        """A test for hot loops, in which whether a bound is a tolerance need be asked only once."""
        if node in self.searches:
            return True
        if _name(node) in ORDERINGS:
            value, bound = node.args if self.moves(node.args[0]) else node.args[::-1]
            if value not in self.signed and type(bound) is Node and not self.moves(bound):
                size, limit = _constants(b, (value, bound))
                return evaluate(b, lambda: (size == limit) | (ties.reach(limit) > 0.0))
        return self.is_tied(b, node, node.args).value

    def _site(self, node: Node) -> Site | None:
        tie = TIES.get(node.op)
        if tie is None or node.attr is ASIDE:
            return None
        operands = node.args if tie.edge is None or node.op == "hypot" else node.args[:1]
        if not any(map(self.moves, operands)):
            return None
        if node not in self.deciding:
            return None
        if tie.edge is None and (node.args[0] is node.args[1] or any(map(_is_endless, node.args))):
            if _name(node) != "isnan" or node.args[0] not in self.quotients:
                return None
        if node.op in POWERS and _is_whole(node.args[1]):
            return None
        if tie.kind is not Kind.COMPARISON and node not in self.useful:
            return None
        return tie.site(node.op, node.location)

    def _searches(self) -> Iterator[Node]:
        """Comparisons that follow their own outcomes, and steer state that has no derivative."""
        for loop in walk(self.statements):
            if loop.op != "loop" or not loop.attr.source:
                continue
            inside = list(walk(loop.body))
            orderings = [node for node in inside if node in self.sites and _name(node) in ORDERINGS]
            if not orderings:
                continue
            summary = Summary(loop)
            carried = summary.reads & summary.writes
            state = (carried | (summary.writes - summary.overwrites)) & self.useful
            fed = reachable((summary.uses & self.varied) - summary.writes, _flows(loop.body)[0])
            influence = _influence(loop)
            for node in orderings:
                reached = reachable([node], influence)
                if (state - fed) & reached and node in reachable(carried & reached, influence):
                    yield node


def _name(node: Node) -> str:
    """The tests `x != x` and `abs(x) < inf` are for NaN."""
    is_reflexive = node.op in ("equal", "not_equal") and node.args[0] is node.args[1]
    is_for_finite = node.op == "less" and _is_endless(node.args[1])
    return "isnan" if is_reflexive or is_for_finite else node.op


def _only_raises(node: Node) -> bool:
    if node.op == "if":
        return all(is_pure(x) or _only_raises(x) for x in (*node.body, *node.orelse))
    return node.op == "check"


def _deciding(block: Block) -> set[Node]:
    """The values that do more than to make the program raise."""
    nodes = list(walk(block))
    operands = {x: [a for a in x.args if type(a) is Node] for x in nodes}
    raising = {x for x in nodes if _only_raises(x)}
    return reachable([x for x in nodes if x not in raising and not is_pure(x)], operands)


def _constants(b: Builder, values: tuple[Value, ...]) -> list[Term]:
    return [Term(b, b.apply("stop", x) if type(x) is Node else x) for x in values]


def _is_whole(value: Value) -> bool:
    return value.op == "convert" if type(value) is Node else float(value).is_integer()


def _is_endless(value: Value) -> bool:
    return type(value) is float and not abs(value) < float("inf")


def _flows(block: Block) -> tuple[Edges, Edges]:
    """Where derivatives flow to and from. One that is yet to be taken depends on its output."""
    forward, backward = defaultdict(list), defaultdict(list)
    for node in walk(block):
        targets, sources = derivative_flow(node)
        if node.op in REQUESTS:
            targets, sources = written_by(node), (*outputs_of(node), *marks_of(node))
        for source in filter(is_real, sources):
            for target in filter(is_real, targets):
                forward[source].append(target)
                backward[target].append(source)
    return forward, backward


def _influence(loop: Node) -> Edges:
    """What each value in a loop has any effect on, by choosing a path too."""
    edges: Edges = defaultdict(list)
    for node in walk([loop]):
        targets = written_by(node) or (node,)
        for source in node.args:
            if type(source) is Node and (source.type is not BUFFER or source in read_by(node)):
                edges[source] += targets
        if node.body or node.orelse:
            written = list(Summary(node).writes)
            edges[node] += written
            if node.body and node.body[-1].op == "leave":
                edges[node.body[-1]] += written
    return edges
