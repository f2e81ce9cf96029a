"""Past a limit there is a clear error, and the process carries on. Memory is capped meanwhile."""

import os

import numpy as np
import pytest

import withgrad as wg
from tests.runtime.support import in_child, linux_only, memory_in_use

pytestmark = linux_only
HEADROOM = 2**29
TOO_DEEP = (RecursionError, wg.CompileError)


def nested(depth):
    tree = 1.0
    for _ in range(depth):
        tree = [tree]
    return tree


def cyclic():
    tree = [1.0]
    tree.append(tree)
    return tree


def innermost(tree):
    while isinstance(tree, list):
        tree = tree[0]
    return 2 * tree


def countdown(x, depth):
    return x if depth == 0 else countdown(x * 0.5, depth - 1)


def lengthening(text):
    return lengthening(text + "a")


def keyed_by_step(x):
    values = {}
    for i in range(10**9):
        values[str(i)] = x * i
    return values


def runaway_tape(x):
    while x < 2:
        x = np.cos(x) * x + 0.1
    return x


def long_tape(x):
    for _ in range(5 * 10**16):  # even its checkpoints do not fit
        x = x * x
    return x


def runaway_list(x):
    items = [x]
    while items[-1] < 2:
        items.append(items[-1] * 0.5)
    return len(items)


def running_total(size):
    return np.cumsum(np.ones(size[0]))[::-1] @ np.arange(size[0])


def square_of_ones(size):
    return np.ones((size[0], size[0]))


def returned_zeros():
    return np.zeros(10**11)


def growing_array(x):
    while x.sum() > 0:
        x = np.concatenate((x, x))
    return x


# Each call, with its error and part of the message.
EXCESSES = {
    "deep tree, eager": (lambda: wg.grad(innermost)(nested(10**5)), TOO_DEEP, "deep|depth"),
    "cyclic tree, eager": (lambda: wg.grad(innermost)(cyclic()), TOO_DEEP, "deep|depth"),
    "deep tree": (lambda: wg.jit(innermost)(nested(10**5)), TOO_DEEP, "deep|depth"),
    "cyclic tree": (lambda: wg.jit(innermost)(cyclic()), TOO_DEEP, "deep|depth"),
    "deep recursion": (lambda: wg.jit(countdown)(1.0, 10**6), RecursionError, "100,000 deep"),
    "recursion on text": (lambda: wg.jit(lengthening)("a"), wg.CompileError, "200 deep"),
    "unrolling": (lambda: wg.jit(keyed_by_step)(1.0), wg.CompileError, "test_limits.py"),
    "runaway tape": (lambda: wg.jit(wg.grad(runaway_tape))(0.5), MemoryError, "tape"),
    "long tape": (lambda: wg.jit(wg.grad(long_tape))(0.5), MemoryError, ""),
    "runaway list": (lambda: wg.jit(runaway_list)(0.0), MemoryError, ""),
    "large buffer": (lambda: wg.jit(running_total)(np.array([10**9])), MemoryError, ""),
    "huge buffer": (lambda: wg.jit(running_total)(np.array([10**12])), MemoryError, ""),
    "overflowing size": (
        lambda: wg.jit(square_of_ones)(np.array([2**32])),
        (MemoryError, ValueError),
        "",
    ),
    "huge result": (lambda: wg.jit(returned_zeros)(), MemoryError, ""),
    "growing array": (lambda: wg.jit(growing_array)(np.ones(8)), MemoryError, ""),
}


def exceed_each(names):
    import resource

    assert wg.jit(running_total)(np.array([3])) == 4  # loads LLVM before memory is capped
    cap = memory_in_use("VmSize") + HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    errors = {}
    for name in names:
        try:
            errors[name] = EXCESSES[name][0]()
        except Exception as error:
            errors[name] = error.with_traceback(None)
        assert wg.jit(running_total)(np.array([3])) == 4
    return errors


@pytest.fixture(scope="module")
def errors():
    return in_child(exceed_each, list(EXCESSES))


@pytest.mark.parametrize("name", EXCESSES)
def test_past_a_limit(errors, name):
    _, kind, words = EXCESSES[name]
    with pytest.raises(kind, match=words or None):
        raise errors[name]


def test_well_within_the_limits():
    assert wg.jit(wg.grad(innermost))(nested(50)) == wg.trees.tree_map(lambda _: 2.0, nested(50))
    assert wg.jit(wg.grad(countdown))(1.0, 150) == 0.5**150


def on_a_machine_of_200_megabytes():
    real = os.sysconf
    pages = 200_000_000 // real("SC_PAGE_SIZE")
    os.sysconf = lambda name: pages if name == "SC_PHYS_PAGES" else real(name)
    wg.jit(running_total)(np.array([3]))
    before = memory_in_use("VmHWM")
    with pytest.raises(MemoryError, match="tape"):
        wg.jit(wg.grad(runaway_tape))(0.5)
    return memory_in_use("VmHWM") - before


def test_an_endless_tape_stops_well_short_of_the_machines_memory():
    assert 20_000_000 < in_child(on_a_machine_of_200_megabytes) < 180_000_000
