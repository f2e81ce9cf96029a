"""Rough costs, in processor cycles, on which SIMD and threading decisions rest."""

from __future__ import annotations

import math

from withgrad.ir import integers
from withgrad.ir.nodes import FLOAT, FLOAT32, INT, Block, Node, is_float, walk
from withgrad.ir.operations import OPERATIONS, Cost, is_access
from withgrad.ir.products import Product
from withgrad.passes.costs import guess, is_scattered, is_uncached, trips

SIMD_FUNCTIONS = frozenset(
    "exp expm1 log log1p tanh sin cos tan arctan arctan2 arcsin arccos sinh cosh arcsinh arctanh "
    "erf erfc erfcx ndtr log_ndtr hypot logit gammaln psi".split()
)
SUMS_IN_LANES = 2**14  # the largest array that gets a partial sum per lane
STEP_CYCLES, BRANCH_CYCLES = 1, 2
_CACHE_MISS = 8  # on average, as several overlap
_STREAMED_ACCESS = 1
_KERNEL_CYCLES, _POWER_CYCLES, _HALF_POWER_CYCLES = 16, 28, 9
_LARGEST_HALF_POWER = 4
_PRODUCT_START_CYCLES = 50
_VECTOR_PRODUCT_RATE, _MATRIX_PRODUCT_RATE = 2, 8  # multiply-adds in a cycle
_SHUFFLE_CYCLES = 1
_ACROSS_LANES = 4  # cycles to add up a register
_UNEVEN_LANES = 1.5  # how much longer an inner loop takes when its lanes end at different times
_GATHERED_CYCLES = {"load": 0.8, "store": 1.5, "accumulate": 2.5}  # for each lane
_CYCLES = {
    Cost.FREE: 0,
    Cost.CHEAP: 0.5,
    Cost.WRITE: 1,
    Cost.DIVISION: 4,
    Cost.FUNCTION: 30,
    Cost.INTERPRETER: 20_000,
}


def is_half_power(power: Node) -> bool:
    """Whether an exponent is a small constant that ends in .5."""
    exponent = power.args[1]
    return type(exponent) is float and abs(exponent) < _LARGEST_HALF_POWER and exponent % 1 == 0.5


def operation_cost(node: Node) -> float:
    cost = OPERATIONS[node.op].cost
    if node.op == "cast":  # mostly into a wide sum, where it is put off
        return 0
    if cost is Cost.CHEAP and node.type is INT:
        return _CYCLES[cost] / 2
    if cost is Cost.PRODUCT:
        product = Product.of(node.args)
        rate = _VECTOR_PRODUCT_RATE if product.has_vector else _MATRIX_PRODUCT_RATE
        return _PRODUCT_START_CYCLES + math.prod(map(guess, product.sides)) / rate
    if node.op == "power" and is_float(node.type):
        return _HALF_POWER_CYCLES if is_half_power(node) else _POWER_CYCLES
    return _KERNEL_CYCLES if node.op in SIMD_FUNCTIONS else _CYCLES[cost]


def is_one_instruction(node: Node) -> bool:
    return operation_cost(node) <= _CYCLES[Cost.WRITE]


def runs_in_lanes(node: Node) -> bool:
    """False for what calls a library, or the interpreter, once for each lane."""
    return operation_cost(node) < _CYCLES[Cost.FUNCTION]


def _speedup(loop: Node, lanes: int) -> int:
    return loop.attr.lanes if loop.attr.lanes <= lanes else register_lanes(loop, lanes)


def block_cost(block: Block, lanes: int) -> float:
    """The cost of a block as scheduled, with `lanes` to a register."""
    total = 0.0
    for node in block:
        if node.op == "loop":
            total += (
                trips(node) * (STEP_CYCLES + block_cost(node.body, lanes)) / _speedup(node, lanes)
            )
        elif node.op == "if":
            total += BRANCH_CYCLES + block_cost(node.body, lanes) + block_cost(node.orelse, lanes)
        else:
            total += operation_cost(node)
    return total


def step_cost(loop: Node, lanes: int) -> float:
    """The cost of one iteration of a scheduled loop."""
    work = (STEP_CYCLES + block_cost(loop.body, lanes)) / _speedup(loop, lanes)
    return work + _memory_cost(loop.body)


def _memory_cost(block: Block) -> float:
    """The wait for buffers too large for the cache, which lanes do not shorten."""
    total = 0.0
    for node in block:
        if is_access(node) and is_uncached(node.args[0]):
            total += _CACHE_MISS if is_scattered(node, -1) else _STREAMED_ACCESS
        elif node.body or node.orelse:
            repeats = trips(node) if node.op == "loop" else 1
            total += repeats * (_memory_cost(node.body) + _memory_cost(node.orelse))
    return total


def varying_values(loop: Node) -> set[Node]:
    """What differs between lanes when a loop's iterations run side by side."""
    varying = {loop}
    for node in walk(loop.body):
        if node.op == "alloc" or (node.op != "loop" and any(a in varying for a in node.args)):
            varying.add(node)
    return varying


def register_lanes(loop: Node, lanes: int) -> int:
    """How many of a loop's values fit a register that holds `lanes` of float64."""
    types = [node.type for node in walk(loop.body) if node.op != "cast"]
    singles, doubles = (sum([kind is wanted for kind in types]) for wanted in (FLOAT32, FLOAT))
    return lanes * FLOAT.itemsize // FLOAT32.itemsize if singles > doubles else lanes


def summed_size(access: Node, inner: set[Node]) -> int | None:
    """How many elements an accumulation can reach during one run of a loop, if that is fixed."""
    shape = access.args[0].args
    if len(access.index) == len(shape):
        shape = tuple([n for i, n in zip(access.index, shape) if type(i) is Node and i in inner])
    fixed = Node not in map(type, shape) and not access.args[0].attr.growable
    return math.prod(shape) if fixed and math.prod(shape) <= SUMS_IN_LANES else None


class SimdCost:
    """The cost of running a loop's iterations side by side, `lanes` at a time."""

    def __init__(self, loop: Node, lanes: int) -> None:
        self.loop, self.lanes = loop, lanes
        self.varying = varying_values(loop)
        self.inner = set(walk(loop.body))
        self.sums: dict[Node, int] = {}
        self.step = self.block(loop.body)
        self.total = math.ceil(trips(loop) / lanes) * (
            STEP_CYCLES + self.step
        ) + _ACROSS_LANES * sum(self.sums.values())

    def block(self, block: Block) -> float:
        total = 0.0
        for node in block:
            if node.op == "loop":
                uneven = not node.args or node.args[0] in self.varying
                total += (
                    trips(node)
                    * (STEP_CYCLES + self.block(node.body))
                    * (_UNEVEN_LANES if uneven else 1)
                )
            elif node.op == "if":
                total += BRANCH_CYCLES + self.block(node.body) + self.block(node.orelse)
            elif is_access(node):
                total += self.access(node)
            elif node.op in ("gemm", "call", "draw"):
                return math.inf
            elif node.op == "alloc" and any(extent in self.varying for extent in node.args[1:]):
                return math.inf  # only the number of rows can be padded to the longest lane's
            else:
                one_by_one = not runs_in_lanes(node) and node in self.varying
                total += operation_cost(node) * (self.lanes if one_by_one else 1)
        return total

    def access(self, node: Node) -> float:
        buffer, cost = node.args[0], operation_cost(node)
        moving = [axis for axis, i in enumerate(node.index) if i in self.varying]
        if not moving:
            if node.op != "accumulate" or buffer in self.inner:
                return cost
            size = summed_size(node, self.inner)
            self.sums[buffer] = max(self.sums.get(buffer, 0), size or 0)
            return _ACROSS_LANES if size is None else cost
        terms = integers.form(node.index[moving[0]])[1]
        step = terms.get(self.loop)
        if (
            len(moving) == 1
            and buffer not in self.inner
            and (
                len(node.index) == 1
                and len(buffer.args) != 1
                or all(n == 1 for n in buffer.args[moving[0] + 1 :])
            )
            and (step in (1, -1) or (step == 2 and node.op == "load"))
            and len(self.varying.intersection(terms)) == 1
        ):
            return cost if step == 1 else cost + _SHUFFLE_CYCLES
        return self.lanes * _GATHERED_CYCLES[node.op]
