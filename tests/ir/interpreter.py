"""What a program of the IR means, as plainly as it can be said.

Memory that a program has not written holds NaN, and a loop that claims independent iterations runs
them out of order, so that a pass which relies on luck is caught.
"""

import itertools

import numpy as np

from withgrad.ir.nodes import Node
from withgrad.ir.products import OVERWRITES, Product
from withgrad.ops.elementwise import BY_NAME


class Leave(Exception):
    pass


def run(program):
    """The caller's buffers after a run, by position. Arguments are random, but always the same."""
    machine = Machine()
    with np.errstate(all="ignore"):
        machine.block(program)
    return machine.visible


class Machine:
    def __init__(self):
        self.values, self.visible, self.homes = {}, {}, {}

    def block(self, block):
        for node in block:
            args = [self.values[a] if type(a) is Node else a for a in node.args]
            method = getattr(self, "on_" + node.op, None)
            value = method(node, *args) if method else BY_NAME[node.op].function(*args)
            self.values[node] = node.type.type(value) if isinstance(node.type, np.dtype) else value

    def on_identity(self, node, x, *scale):
        return x

    on_cast = on_convert = on_assume = on_track = on_identity

    def on_fits(self, node, x, y):
        return abs(getattr(np, node.attr)(float(x), float(y))) < 2**63

    def on_parameter(self, node):
        return np.random.default_rng(node.attr).uniform(0.2, 0.8)

    def on_alloc(self, node, *shape):
        storage = node.attr
        memory = np.full(shape, np.nan if storage.dtype.kind == "f" else 1, storage.dtype)
        if storage.home is not None:
            memory = self.homes.setdefault(storage.home, memory).view(memory.dtype).reshape(shape)
            memory[...] = np.nan
        if storage.role == "argument":
            memory[...] = np.random.default_rng(storage.position).uniform(-1, 1, shape)
        if storage.zeroed:
            memory[...] = 0
        if storage.position is not None:
            self.visible[storage.position] = memory
        return memory

    def on_load(self, node, memory, *index):
        assert min(index, default=0) >= 0
        return memory[index] if len(index) == memory.ndim else memory.flat[index[0]]

    def on_store(self, node, memory, value, *index):
        (memory if len(index) == memory.ndim else memory.reshape(-1))[index] = value

    def on_accumulate(self, node, memory, value, *index):
        total = getattr(np, node.attr)(self.on_load(node, memory, *index), value)
        self.on_store(node, memory, total, *index)

    def on_copy(self, node, target, source):
        target[...] = source

    def on_gemm(self, node, *args):
        def places(x, rows, columns):
            return x.offset + np.arange(rows)[:, None] * x.down + np.arange(columns) * x.across

        c, a, b, m, n, k = Product.of(args)
        product = a.buffer.flat[places(a, m, k)] @ b.buffer.flat[places(b, k, n)]
        before = 0 if node.attr == OVERWRITES else c.buffer.flat[places(c, m, n)]
        c.buffer.flat[places(c, m, n)] = before + product

    def on_loop(self, node, count=None):
        order = itertools.count() if count is None else range(count)
        if node.attr.is_independent or node.attr.threaded or node.attr.lanes > 1:
            order = np.random.default_rng(0).permutation(order)
        for i in order[::-1] if node.attr.reverse else order:
            self.values[node] = i
            try:
                self.block(node.body)
            except Leave:
                break
        return 0

    def on_leave(self, node, condition):
        if condition:
            raise Leave

    def on_if(self, node, condition):
        self.block(node.body if condition else node.orelse)

    def on_check(self, node, condition, *values):
        if not condition:
            raise node.attr(*values)

    def on_note(self, node, *buffers):
        pass

    on_vet = on_note
