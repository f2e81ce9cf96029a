"""A program as an LLVM module: an entry that CPython calls directly, and workers for threads."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from withgrad.backends.cpu import layouts, support
from withgrad.backends.cpu.emit import Statements
from withgrad.backends.cpu.memory import Memory
from withgrad.backends.cpu.scheduling.costs import block_cost
from withgrad.backends.cpu.writer import RARELY, Module, Val, Writer
from withgrad.ir.effects import Summary
from withgrad.ir.nodes import BOOL, FLOAT, Block, Node, walk

ENTRY, RELEASE = "wg.entry", "wg.release"
_FASTCALL = "(ptr %self, ptr %args, i64 %count)"
_NO_MEMORY = "compiled code has no room for an array, a list or a tape; does a loop fail to end?"
_KEEPS_GIL_BELOW = 20_000  # cycles
# The words at the start of a threaded loop's environment.
NEXT_CHUNK, CANCELLED, CHUNK_COUNT = 0, 1, 2


def call_sites(program: Block) -> list[Node]:
    """The nodes that call back into the interpreter; native code names each by its position."""
    return [
        node
        for node in walk(program)
        if node.op in ("check", "call") or (node.op == "loop" and node.attr.threaded)
    ]


def _python_argument(w: Writer, position: int) -> str:
    return w.let(f"load ptr, ptr {w.let(f'getelementptr ptr, ptr %args, i64 {position}')}")


def _return_none(w: Writer, succeeded: str) -> None:
    with w.when(succeeded):
        w.do(f"ret ptr {w.call('ptr', 'PyBool_FromLong', 'i32 1')}")
        w.start(w.label(), False)
    w.do("ret ptr null")


class _Function(Statements):
    def finish(self) -> str:
        """Joins the ways out; the result says whether there was no error."""
        w = self.w
        w.start("succeeded")
        w.do("br label %exit\nout_of_memory:")
        with self.holding_gil():
            w.module.declare("@PyExc_MemoryError = external global ptr")
            kind = w.let("load ptr, ptr @PyExc_MemoryError")
            message = w.module.string("wg.no_memory", _NO_MEMORY)
            w.call("void", "PyErr_SetString", f"ptr {kind}", f"ptr {message}")
        w.start("failed")
        w.start("exit")
        return w.let("phi i1 [true, %succeeded], [false, %failed]")

    def threaded(self, node: Node, count: Any) -> None:
        w = self.w
        captured = sorted(Summary(node).uses, key=lambda used: used.serial)
        worker = _Worker(w.module, self.sites, self.register_lanes)
        words = ["i64 0", "i64 0", w.typed(count)]

        def share(value: Val) -> Val:
            if value.number is not None:
                return value
            words.append(w.typed(value))
            return value._replace(text=worker.word(value.scalar, len(words) - 1))

        for used in captured:
            value = self.values[used]
            if isinstance(value, Memory):
                pointer = share(Val(value.base(w), "ptr")).text
                shape = (
                    [self.on_length(used, value), *value.shape[1:]] if value.length else value.shape
                )
                value = replace(value, pointer=pointer, shape=list(map(share, shape)), length=None)
            else:
                value = share(value)
            worker.values[used] = value
        symbol = worker.write(node)
        environment = w.stack("i64", len(words), 64)
        for position, word in enumerate(words):
            address = w.let(f"getelementptr i64, ptr {environment}, i64 {position}")
            w.do(f"store {word}, ptr {address}")
        alone = w.let(f"icmp sle i64 {count.text}, 1")
        with w.when(alone):
            fine = w.let(f"call i1 {symbol}(ptr {environment}, ptr %run, ptr {w.stack('i64')})")
            w.leave_if(w.let(f"xor i1 {fine}, true"), "failed", RARELY)
        with w.when(w.let(f"xor i1 {alone}, true")):
            addresses = [w.cast("ptrtoint", Val(p, "ptr"), "i64") for p in (symbol, environment)]
            self.call_back(node, addresses)


class _Worker(_Function):
    """Takes chunks of a threaded loop until none is left."""

    def address(self, position: int) -> str:
        return self.w.let(f"getelementptr i64, ptr %environment, i64 {position}")

    def word(self, scalar: str, position: int) -> str:
        return self.w.let(f"load {scalar}, ptr {self.address(position)}")

    def leave_if_cancelled(self) -> None:
        w = self.w
        cancelled = w.let(f"load atomic i64, ptr {self.address(CANCELLED)} monotonic, align 8")
        w.leave_if(w.let(f"icmp ne i64 {cancelled}, 0"), "succeeded", RARELY)

    def check_interrupts(self) -> None:
        self.leave_if_cancelled()
        super().check_interrupts()

    def write(self, loop: Node) -> str:
        w, symbol = self.w, f"@wg.worker{self.sites[loop]}"
        setup, count = w.placeholder(), self.word("i64", CHUNK_COUNT)
        with w.counting(None) as (_, after):
            self.leave_if_cancelled()
            chunk = w.let(f"atomicrmw add ptr {self.address(NEXT_CHUNK)}, i64 1 monotonic")
            w.leave_if(w.let(f"icmp sge i64 {chunk}, {count}"), after)
            w.do(f"store i64 {chunk}, ptr %current")
            self.values[loop] = Val(chunk, "i64")
            self.block(loop.body)
        succeeded = self.finish()
        w.do(f"call void @wg.free(ptr %slots, i64 {len(self.slots)})")
        w.do(f"ret i1 {succeeded}")
        size = support.SLOT_BYTES * len(self.slots)
        with w.at(setup):
            w.do(f"%slots = alloca [{size} x i8], align 8")
            w.clear("%slots", str(size))
        w.define(symbol, f"internal i1 {symbol}(ptr %environment, ptr %run, ptr %current) noinline")
        return symbol


class _Entry(_Function):
    """Called as `entry(run, *arguments)`. Heap buffers are kept for the next call."""

    def write(self, program: Block) -> None:
        w = self.w
        w.do("%run = load ptr, ptr %args")
        for node in w.apart(program):
            self.unpack(node)
        setup = w.placeholder()
        keeps_gil = block_cost(program, self.register_lanes) < _KEEPS_GIL_BELOW and all(
            node.args and type(node.args[0]) is int for node in walk(program) if node.op == "loop"
        )
        thread = None if keeps_gil else w.call("ptr", "PyEval_SaveThread")
        self.block(program)
        succeeded = self.finish()
        if thread:
            w.call("void", "PyEval_RestoreThread", f"ptr {thread}")
        # Slots change hands only while the GIL is held, so no two calls share them.
        self.release_spare(w)
        w.do("store ptr %slots, ptr @wg.spare")
        _return_none(w, succeeded)
        with w.at(setup):
            spare, cell = w.let("load ptr, ptr @wg.spare"), w.stack("ptr")
            w.do(f"store ptr null, ptr @wg.spare\nstore ptr {spare}, ptr {cell}")
            with w.when(w.let(f"icmp eq ptr {spare}, null")):
                fresh = w.call(
                    "ptr", "calloc", f"i64 {len(self.slots) + 1}", f"i64 {support.SLOT_BYTES}"
                )
                w.do(f"store ptr {fresh}, ptr {cell}")
            w.do(f"%slots = load ptr, ptr {cell}")
        w.define(ENTRY, f"ptr @{ENTRY}{_FASTCALL}")
        release = Writer(w.module)
        self.release_spare(release)
        release.do("ret void")
        release.define(RELEASE, f"void @{RELEASE}()")

    def release_spare(self, w: Writer) -> None:
        w.module.declare("@wg.spare = internal global ptr null")
        spare = w.let("load ptr, ptr @wg.spare")
        with w.when(w.let(f"icmp ne ptr {spare}, null")):
            w.do(f"call void @wg.free(ptr {spare}, i64 {len(self.slots)})")
            w.call("void", "free", f"ptr {spare}")

    def unpack(self, node: Node) -> None:
        w = self.w
        position = (
            node.attr
            if node.op == "parameter"
            else node.attr.position
            if node.op == "alloc"
            else None
        )
        if position is None:
            return
        name, argument = f"%argument{position}", f"ptr {_python_argument(w, position + 1)}"
        if node.op == "alloc":
            field = w.let(f"getelementptr i8, {argument}, i64 {layouts.DATA}")
            w.do(f"{name} = load ptr, ptr {field}")
        elif node.type is FLOAT:
            w.do(f"{name} = freeze double {w.call('double', 'PyFloat_AsDouble', argument)}")
        elif node.type is BOOL:
            w.do(f"{name} = icmp ne i32 {w.call('i32', 'PyObject_IsTrue', argument)}, 0")
        else:
            w.do(f"{name} = freeze i64 {w.call('i64', 'PyLong_AsLongLong', argument)}")


def write_module(program: Block, register_lanes: int, writes_arguments: bool = False) -> str:
    module = Module()
    module.parts["@wg.grow"] = support.GROW
    for line in support.GROW_NEEDS:
        module.declare(line)
    sites = {node: position for position, node in enumerate(call_sites(program))}
    _Entry(module, sites, register_lanes).write(program)
    layouts.write_matches(module)
    if writes_arguments:
        layouts.write_may_overlap(module)
    return module.text()
