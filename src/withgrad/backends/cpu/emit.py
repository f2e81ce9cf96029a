"""A scheduled program's statements, in LLVM.

A SIMD loop runs its whole body, inner loops and branches included, for several iterations at once:
branches become masks, and each buffer made inside gets one copy per lane.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from withgrad.backends.cpu import memory as access
from withgrad.backends.cpu import support
from withgrad.backends.cpu.arithmetic import as_real, compute
from withgrad.backends.cpu.lane_sums import LaneSums
from withgrad.backends.cpu.memory import Memory
from withgrad.backends.cpu.prefetch import prefetch_rows
from withgrad.backends.cpu.products import Products
from withgrad.backends.cpu.scheduling.costs import STEP_CYCLES, block_cost, register_lanes, trips
from withgrad.backends.cpu.scheduling.products import needs_blas
from withgrad.backends.cpu.stencils import Stencils
from withgrad.backends.cpu.writer import RARELY, SCALARS, Module, Val, Writer, constant
from withgrad.ir.nodes import Block, Node, Value, walk
from withgrad.ir.operations import is_pure
from withgrad.ir.products import OVERWRITES, Product

_STACK_BUFFER_BYTES, _STACK_BYTES = 2**14, 2**17
_ALWAYS_ON_STACK_BYTES, _STACK_ALIGNMENT = 256, 32
_LIGHT_NODES, _LIGHT_LANES = 16, 8
_BULKY_NODES = 500
_LANES_WITH_SCATTER = 8  # AVX-512 has an instruction for it
_WRITABLE_VIEW = 0x200  # PyBUF_WRITE
_UNROLLED_COUNT, _UNROLLED_NODES = 20, 300
_CYCLES_BETWEEN_POLLS = 2 * 10**7
# A counted loop this short is not polled. For one with light steps, polling costs more.
_UNPOLLED_CYCLES, _UNPOLLED_LIGHT_CYCLES, _LIGHT_STEP_CYCLES = 10**6, 10**8, 1000


class Statements:
    """Writes statements into one function. Subclasses give it an entry, an exit and threads."""

    def __init__(self, module: Module, sites: dict[Node, int], register_lanes: int) -> None:
        self.w = Writer(module)
        self.sites = sites
        self.register_lanes = register_lanes
        self.lanes_in_register = register_lanes  # of the type that this SIMD loop mostly uses
        self.values: dict[Node, Any] = {}
        self.sums: LaneSums | None = None
        self.stencils: Stencils | None = None
        self.slots: dict[object, int] = {}
        self.stack_bytes = 0
        self.budget = self.w.stack("i64")
        self.w.do(f"store i64 {_CYCLES_BETWEEN_POLLS}, ptr {self.budget}")

    @property
    def registers(self) -> int:
        """How many registers one value takes here."""
        return -(-self.w.lanes // self.lanes_in_register)

    def value(self, operand: Value) -> Any:
        return self.values[operand] if type(operand) is Node else constant(operand)

    def block(self, block: Block) -> None:
        for node in self.w.apart(block):
            args = [self.value(arg) for arg in node.args]
            if not is_pure(node):
                self.values[node] = getattr(self, "on_" + node.op)(node, *args)
            else:
                self.values[node] = compute(self.w, node, args)

    # Memory

    def slot(self, home: int | None = None) -> str:
        number = self.slots.setdefault(object() if home is None else home, len(self.slots))
        offset = support.SLOT_BYTES * number
        return self.w.let(f"getelementptr i8, ptr %slots, i64 {offset}")

    def grow(self, slot: str, size: str, keep: str = "0") -> str:
        w = self.w
        pointer = w.let(f"call ptr @wg.grow(ptr {slot}, i64 {size}, i64 {keep})")
        w.leave_if(w.let(f"icmp eq ptr {pointer}, null"), "out_of_memory", RARELY)
        return pointer

    def allocate(self, size: int) -> str:
        if size > _STACK_BUFFER_BYTES or (
            size > _ALWAYS_ON_STACK_BYTES and self.stack_bytes > _STACK_BYTES
        ):
            return self.grow(self.slot(), str(min(size, 2**62)))
        self.stack_bytes += size
        return self.w.stack("i8", max(size, 8), _STACK_ALIGNMENT if size >= _STACK_ALIGNMENT else 8)

    def bytes_of(self, memory: Memory, shape: list[Val]) -> Val:
        """A buffer's size. One that would overflow comes out too large to allocate."""
        w, unit = self.w, memory.dtype.itemsize * memory.lanes
        fixed = unit * math.prod(n.number for n in shape if n.number is not None)
        size, moving = constant(min(max(fixed, 0), 2**62)), [n for n in shape if n.number is None]
        for extent in moving:
            extent = w.intrinsic("smax", extent, constant(0))
            operands = (f"i64 {size.text}", f"i64 {extent.text}", "i32 0")
            size = Val(w.call("i64", "llvm.smul.fix.sat.i64", *operands), "i64")
        return size

    def largest(self, count: Val) -> Val:
        """Over the lanes that are running."""
        if not count.varies:
            return count
        return access.reduce_lanes(self.w, "maximum", access.running_part(self.w, "maximum", count))

    def on_alloc(self, node: Node, *shape: Val) -> Memory:
        w, storage = self.w, node.attr
        memory = Memory("", storage.dtype, [*map(self.largest, shape)], w.lanes, w.mask)
        if storage.growable:
            memory.pointer, memory.length, memory.slot = w.stack("ptr"), w.stack("i64"), self.slot()
            w.do(f"store ptr {self.grow(memory.slot, '0')}, ptr {memory.pointer}")
            w.do(f"store i64 0, ptr {memory.length}")
            return memory
        size = self.bytes_of(memory, memory.shape)
        if storage.position is not None:
            memory.pointer = f"%argument{storage.position}"
        elif size.number is not None and storage.home is None:
            memory.pointer = self.allocate(size.number)
        else:
            memory.pointer = self.grow(self.slot(storage.home), size.text)
        if storage.zeroed:
            w.clear(memory.pointer, size.text)
        return memory

    def on_parameter(self, node: Node) -> Val:
        return Val(f"%argument{node.attr}", SCALARS[node.type])

    def on_length(self, node: Node, memory: Memory) -> Val:
        if memory.length is None:  # it cannot grow here, as in a thread's share of a loop
            return memory.shape[0]
        return Val(self.w.let(f"load i64, ptr {memory.length}"), "i64")

    def on_reserve(self, node: Node, memory: Memory, rows: Val) -> None:
        w = self.w
        length = self.on_length(node, memory)
        rows = w.intrinsic("smax", self.largest(rows), length)
        size = self.bytes_of(memory, [rows, *memory.shape[1:]])
        capacity = w.let(f"load i64, ptr {w.let(f'getelementptr i64, ptr {memory.slot}, i64 2')}")
        with w.when(w.let(f"icmp uge i64 {size.text}, {capacity}"), RARELY):
            kept = self.bytes_of(memory, [length, *memory.shape[1:]])
            moved = self.grow(str(memory.slot), size.text, kept.text)
            w.do(f"store ptr {moved}, ptr {memory.pointer}")
        w.do(f"store i64 {rows.text}, ptr {memory.length}")

    def on_load(self, node: Node, memory: Memory, *index: Val) -> Val:
        return access.load(self.w, memory, memory.offset(self.w, list(index)))

    def on_store(self, node: Node, memory: Memory, value: Val, *index: Val) -> None:
        value = memory.element(value)
        access.store(self.w, memory, memory.offset(self.w, list(index)), value)

    def on_accumulate(self, node: Node, memory: Memory, value: Val, *index: Val) -> None:
        value = memory.element(value)
        if self.stencils is not None and self.stencils.add(node, memory, list(index), value):
            return
        w, shared = self.w, memory.lanes == 1 and not any(i.varies for i in index)
        if shared and w.lanes > 1 and self.sums is not None and node.args[0] not in self.sums.inner:
            term = self.value(node.args[1].args[0]) if node in self.sums.singles else value
            if self.sums.add(node, memory, list(index), term):
                return
        access.accumulate(w, memory, memory.offset(w, list(index)), value, node.attr)

    def on_gemm(self, node: Node, *args: Any) -> None:
        product = Product.of(args)
        products = Products(self.w, self.register_lanes, self.allocate, product.a.buffer.dtype)
        shape = Product.of(node.args)
        write = products.through_blas if needs_blas(shape) else products.small
        (products.batched if shape.has_vector else write)(product, node.attr == OVERWRITES)

    def on_draw(self, node: Node, generator: Val, *parameters: Val) -> Val:
        w, scalar = self.w, SCALARS[node.type]
        state = w.let(f"inttoptr i64 {generator.text} to ptr")
        return Val(
            w.call(scalar, f"wg.random.{node.attr}", f"ptr {state}", *map(w.typed, parameters)),
            scalar,
        )

    # The interpreter

    @contextmanager
    def holding_gil(self) -> Iterator[None]:
        held = self.w.call("i32", "PyGILState_Ensure")
        yield
        self.w.call("void", "PyGILState_Release", f"i32 {held}")

    def call_back(self, node: Node, args: list[Any]) -> None:
        """Calls `run(site, *args)`, with a buffer as its bytes followed by its extents."""
        w, codes, passed = self.w, "L", [f"i64 {self.sites[node]}"]
        with self.holding_gil():
            for arg in args:
                scalars = [arg]
                if isinstance(arg, Memory):
                    scalars = (
                        [self.on_length(node, arg), *arg.shape[1:]] if arg.length else arg.shape
                    )
                    start, size = arg.base(w), self.bytes_of(arg, scalars).text
                    view = w.call(
                        "ptr",
                        "PyMemoryView_FromMemory",
                        f"ptr {start}",
                        f"i64 {size}",
                        f"i32 {_WRITABLE_VIEW}",
                    )
                    codes, passed = codes + "N", [*passed, f"ptr {view}"]
                for scalar in scalars:
                    scalar = w.cast("zext", scalar, "i64") if scalar.scalar == "i1" else scalar
                    scalar = as_real(w, scalar, "double") if scalar.scalar == "float" else scalar
                    codes += "d" if scalar.scalar == "double" else "L"
                    passed.append(w.typed(scalar))
            form = w.module.string(f"wg.format.{codes}", codes)
            w.module.declare("declare ptr @PyObject_CallFunction(ptr, ptr, ...)")
            arguments = ", ".join(["ptr %run", f"ptr {form}", *passed])
            result = w.let(f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({arguments})")
            w.call("void", "Py_DecRef", f"ptr {result}")
        w.leave_if(w.let(f"icmp eq ptr {result}, null"), "failed", RARELY)

    def on_call(self, node: Node, *args: Any) -> None:
        self.call_back(node, list(args))

    def on_check(self, node: Node, condition: Val, *values: Val) -> None:
        w = self.w
        failing = w.masked(w.binary("xor", condition, constant(True)))
        with w.when(w.any(failing), RARELY):
            first: Any = 0
            if failing.vector:
                kind = f"i{w.lanes}"
                first = w.call(kind, f"llvm.cttz.{kind}", f"{kind} {w.bits(failing)}", "i1 false")
                if w.lanes != 64:
                    first = w.let(f"{'zext' if w.lanes < 64 else 'trunc'} {kind} {first} to i64")
            self.call_back(node, [w.lane(value, first) for value in values])
            w.do("br label %failed")
            w.start(w.label(), False)

    def poll(self, cycles: float) -> None:
        """Counts work done, and now and then lets Ctrl-C through."""
        w = self.w
        left = w.let(
            f"sub i64 {w.let(f'load i64, ptr {self.budget}')}, {math.ceil(min(cycles, 2**40))}"
        )
        w.do(f"store i64 {left}, ptr {self.budget}")
        with w.when(w.let(f"icmp slt i64 {left}, 0"), RARELY):
            w.do(f"store i64 {_CYCLES_BETWEEN_POLLS}, ptr {self.budget}")
            self.check_interrupts()

    def check_interrupts(self) -> None:
        with self.holding_gil():
            status = self.w.call("i32", "PyErr_CheckSignals")
        self.w.leave_if(self.w.let(f"icmp ne i32 {status}, 0"), "failed", RARELY)

    # Control flow

    def on_if(self, node: Node, condition: Val) -> None:
        w, outer = self.w, self.w.mask
        for arm, holds in ((node.body, True), (node.orelse, False)):
            if arm:
                taken = condition if holds else w.binary("xor", condition, constant(True))
                if taken.vector:
                    w.mask = taken = w.masked(taken)
                with w.when(w.any(taken)):
                    self.block(arm)
                w.mask = outer

    def on_loop(self, node: Node, count: Val | None = None) -> None:
        if node.attr.threaded:
            self.threaded(node, count)
        elif node.attr.lanes > 1 and count is not None:
            self.simd_loop(node, count)
        elif (
            count is not None
            and count.number is not None
            and _unrolls(node, count.number, self.registers)
        ):
            for i in reversed(range(count.number)) if node.attr.reverse else range(count.number):
                self.values[node] = constant(i)
                self.block(node.body)
        else:
            self.plain_loop(node, count)

    def threaded(self, node: Node, count: Any) -> None:
        raise NotImplementedError

    def poll_in(self, node: Node, count: Val | None) -> None:
        registers = max(node.attr.lanes // self.register_lanes, 1)
        cycles = (STEP_CYCLES + _unpolled_cost(node.body, self.register_lanes)) * registers
        if _is_polled(node, None if count is None else count.number, cycles):
            self.poll(cycles)

    def plain_loop(self, node: Node, count: Val | None) -> None:
        w, outer, limit = self.w, self.w.mask, None if count is None else self.largest(count)
        ends_early = bool(node.body) and node.body[-1].op == "leave"
        running = None
        if ends_early and w.lanes > 1:
            running = w.stack(w.wide("i1"))
            w.do(f"store {w.typed(outer or w.spread(constant(True)))}, ptr {running}")
        with w.counting(limit) as (index, after):
            if node.attr.reverse:
                index = w.add(w.add(limit, constant(1), -1), index, -1)  # type: ignore[arg-type]
            self.values[node] = index
            self.poll_in(node, count)
            if running:
                w.mask = Val(w.let(f"load {w.wide('i1')}, ptr {running}"), "i1", True)
            if count is not None and count.varies:
                w.mask = w.masked(w.binary("icmp slt", index, count))
                if running:
                    w.leave_if(w.let(f"xor i1 {w.any(w.mask)}, true"), after)
            self.block(node.body[:-1] if ends_early else node.body)
            if ends_early:
                going = w.binary("xor", self.value(node.body[-1].args[0]), constant(True))
                if running:
                    going = w.masked(going)
                    w.do(f"store {w.typed(going)}, ptr {running}")
                w.leave_if(w.let(f"xor i1 {w.any(going)}, true"), after)
        w.mask = outer

    def simd_loop(self, node: Node, count: Val) -> None:
        w, lanes = self.w, node.attr.lanes
        self.lanes_in_register = register_lanes(node, self.register_lanes)

        def run(first: Val, width: int, mask: Callable[[], Val] | None = None) -> None:
            w.lanes = width
            self.values[node] = (
                first._replace(step=constant(1), number=None) if width > 1 else first
            )
            w.mask = mask() if mask else None
            self.block(node.body)
            w.lanes, w.mask = 1, None

        def is_inside() -> Val:
            return w.binary("icmp slt", self.values[node], count)

        if _is_bulky(node):  # written once, with every step masked
            self.sums = LaneSums(w, node, self.register_lanes, self.allocate)
            with w.counting(count, lanes) as (first, _):
                self.poll_in(node, count)
                w.is_terse = self.register_lanes >= _LANES_WITH_SCATTER
                run(first, lanes, is_inside)
                w.is_terse = False
                self.sums.empty_now_and_then(first)
            self.sums.finish()
            self.sums = None
            return
        self.stencils = stencils = Stencils(w, node)
        if count.number == lanes:
            run(constant(0), lanes)
            stencils.flush()
            self.stencils = None
            return
        self.sums = LaneSums(w, node, self.register_lanes, self.allocate)
        if count.number is None:
            whole = w.add(count, w.binary("srem", count, constant(lanes)), -1)
        else:
            whole = constant(count.number - count.number % lanes)
        with w.counting(whole, lanes) as (first, _):
            self.poll_in(node, count)
            prefetch_rows(w, node, first, self.value)
            run(first, lanes)
            self.sums.empty_now_and_then(first)
        # Where most of the work is in kernels, a masked last step can share them.
        has_kernels = any(inner.op == "gemm" for inner in self.sums.inner)
        rest = None if count.number is None else count.number - whole.number
        if rest is not None and rest > 1 and not has_kernels:
            run(whole, rest)
            whole, rest = count, 0
        with w.when(w.let(f"icmp sgt i64 {whole.text}, 0")):
            stencils.flush()
        self.stencils = None
        if rest is None and _is_light(node, self.lanes_in_register):  # masked stores can be slow
            with w.counting(w.add(count, whole, -1)) as (step, _):
                run(w.add(whole, step), 1)
        elif rest is None or (has_kernels and rest):
            with w.when(w.let(f"icmp slt i64 {whole.text}, {count.text}")):
                run(whole, lanes, is_inside)
        elif rest:
            run(whole, 1)
        self.sums.finish()
        self.sums = None


def _is_polled(loop: Node, count: float | None, step_cycles: float) -> bool:
    if count is None:
        # An innermost array loop is as short as memory; the loop around it does the counting.
        return bool(loop.attr.source) or any(inner.op == "loop" for inner in loop.body)
    is_light = step_cycles <= _LIGHT_STEP_CYCLES
    return step_cycles * count > (_UNPOLLED_LIGHT_CYCLES if is_light else _UNPOLLED_CYCLES)


def _unpolled_cost(block: Block, lanes: int) -> float:
    """Without the loops that count their own work.

    The guesses at their lengths would multiply, and a nest would take the GIL at each outer step.
    """
    total = 0.0
    for node in block:
        if node.op == "if":
            total += _unpolled_cost(node.body, lanes) + _unpolled_cost(node.orelse, lanes)
        elif node.op == "loop" and node.attr.lanes == 1 and not node.attr.threaded:
            step = STEP_CYCLES + _unpolled_cost(node.body, lanes)
            count = node.args[0] if node.args and type(node.args[0]) is int else None
            total += STEP_CYCLES if _is_polled(node, count, step) else trips(node) * step
        else:
            total += block_cost([node], lanes)
    return total


def _is_bulky(loop: Node) -> bool:
    """A long body whose lanes part ways, as a solver's do, runs mostly under masks in any case."""
    ops = [node.op for node in walk(loop.body)]
    return len(ops) >= _BULKY_NODES and "leave" in ops


def _is_light(loop: Node, lanes_in_register: int) -> bool:
    return (
        len(loop.body) <= _LIGHT_NODES
        and loop.attr.lanes <= max(lanes_in_register, _LIGHT_LANES)
        and all(n.op in _UNROLLABLE for n in loop.body)
    )


def _unrolls(loop: Node, count: int, registers: int) -> bool:
    return (
        count <= _UNROLLED_COUNT
        and count * len(loop.body) * registers <= _UNROLLED_NODES
        and all(node.op in _UNROLLABLE for node in loop.body)
    )


_UNROLLABLE = {"load", "store", "accumulate", "add", "subtract", "multiply", "square", "negative"}
