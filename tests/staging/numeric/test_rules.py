"""Custom functions and their rules, compiled or called back, see the state that Python shows."""

import pickle
import types

import numpy as np
import pytest
from scipy import linalg, optimize

import withgrad as wg
from withgrad.ir.nodes import clone, walk
from withgrad.passes import pipeline

SAVED = np.float64(0)
X = np.array([0.3, 0.8, 1.4])


def opaque(x):
    return pickle.loads(pickle.dumps(x))


def test_a_rule_reads_what_its_function_saved():
    @wg.custom_gradient(lambda g, ans, x: g * SAVED)
    def square(x):
        global SAVED
        SAVED = 2 * x
        return x * x

    slope = wg.jit(wg.grad(square))
    assert [slope(np.float64(x)) for x in (3, 5, 7)] == [6, 10, 14]


@pytest.mark.parametrize("place", ["attribute", "entry", "array", "keyword"])
def test_a_rule_reads_what_an_opaque_function_saved(place):
    holder, table, array = types.SimpleNamespace(slope=None), {}, np.zeros(3)
    save, read = {
        "attribute": (lambda v, kept: setattr(holder, "slope", v), lambda kept: holder.slope),
        "entry": (lambda v, kept: table.update(slope=v), lambda kept: table["slope"]),
        "array": (lambda v, kept: np.copyto(array, v), lambda kept: array),
        "keyword": (lambda v, kept: kept.update(slope=v), lambda kept: kept["slope"]),
    }[place]

    @wg.custom_gradient(lambda g, ans, x, kept: g * read(kept))
    def cubes(x, kept):
        save(3 * opaque(x) ** 2, kept)
        return np.sum(x**3)

    kept = {}
    slope = wg.jit(wg.grad(lambda x: cubes(x, kept=kept)))
    for x in X, 2 * X, 3 * X:
        np.testing.assert_allclose(slope(x), 3 * x**2)


def test_a_function_that_is_called_back_sees_changes():
    settings = types.SimpleNamespace(shift=0.0)

    @wg.custom_gradient(lambda g, ans, a: g)
    def root(a):
        return optimize.brentq(lambda x: x - opaque(a) - settings.shift, -99, 99)

    @wg.jit
    def shifted(a, shift):
        settings.shift = shift
        return root(a)

    assert [shifted(1.0, 10.0), shifted(1.0, 20.0)] == pytest.approx([11, 21])


def test_what_was_staged_of_an_opaque_function_is_undone():
    @wg.custom_gradient(lambda g, ans, a: g * np.ones(1))
    def bumped(a):
        a += 1.0
        return opaque(a)[0]

    assert wg.jit(lambda a: bumped(a * 1.0))(np.array([1.0])) == 2.0


def test_a_rule_that_cannot_be_compiled_runs_in_the_interpreter():
    seen = []

    def rule(g, ans, x, scale):
        seen.append(g)
        return g * scale * opaque(np.cos(x)), None

    sine = wg.custom_gradient(rule)(lambda x, scale: scale * np.sin(x))

    def loss(x, scale):
        return np.sum(sine(x, scale) ** 2)

    np.testing.assert_allclose(wg.jit(wg.grad(loss))(X, 2.0), 4 * np.sin(2 * X))
    np.testing.assert_allclose(seen, [4 * np.sin(X)])
    with pytest.raises(wg.CompileError):
        wg.jit(wg.hessian(loss))(X, 2.0)
    with pytest.raises(TypeError, match="None for a tracked argument"):
        wg.jit(wg.grad(loss, 1))(X, 2.0)


def test_a_rule_captures_each_iterations_values():
    state = types.SimpleNamespace(k=0.0)
    scaled = wg.custom_gradient(lambda g, ans, x: g * state.k * 2 * x)(lambda x: state.k * x * x)

    def loss(x, weights):
        total = 0.0
        for k in weights:
            state.k = k
            total = np.sin(total) + scaled(x[0] + total)
        return total

    def plain(x, weights):
        total = 0.0
        for k in weights:
            total = np.sin(total) + k * (x[0] + total) ** 2
        return total

    weights = np.linspace(0.01, 0.1, 9)
    for derivative in wg.grad, wg.hessian:
        found = wg.jit(derivative(loss))(X, weights)
        np.testing.assert_allclose(found, derivative(plain)(X, weights))


def test_rules_are_staged_as_deep_as_derivatives_go():
    @wg.custom_gradient(lambda g, ans, x: 2 * g * grows(x))
    def grows(x):
        return np.exp(2 * x)

    def third(x):
        with wg.gradient(x) as p:
            y = grows(p) + linalg.det(p * np.eye(5))
            second = wg.gradient_of(wg.gradient_of(y, p), p)
        return wg.gradient_of(second, p)

    assert wg.jit(third)(0.5) == pytest.approx(8 * np.e + 60 * 0.25)


def test_an_uncompiled_function_may_not_change_what_compiled_code_reads():
    state = types.SimpleNamespace(stop=False)

    @wg.uncompiled
    def report(x):
        state.stop = x < 2

    @wg.jit
    def halve(x):
        while x > 0.1 and not state.stop:
            x /= 2
            report(x)
        return x

    with pytest.raises(wg.CompileError, match="changed `stop`"):
        halve(100.0)


def test_an_uncompiled_function_may_change_what_it_is_given():
    record, history = wg.uncompiled(lambda log, x: log.append(x)), []

    @wg.jit
    def halve(x, log):
        while x > 1:
            x /= 2
            record(log, x)

    halve(5.0, history)
    assert history == [2.5, 1.25, 0.625]


def test_a_staged_program_is_plain_data(monkeypatch):
    def loss(x):
        print(x[int(x[0])])
        return linalg.solve(np.diag(np.tile(x, 9)), np.ones(27)).sum()

    def keep(name, program):
        if name == "stage":
            saved.append(pickle.dumps(clone(program, {})))

    saved = []
    monkeypatch.setattr(pipeline, "observers", [keep])
    wg.jit(wg.grad(loss))(X)
    assert {"rule", "call", "check"} <= {node.op for node in walk(pickle.loads(saved[0]))}


class Slotted:
    __slots__ = ("slope",)
    shared = None


@pytest.mark.parametrize("place", "variable attribute slot class entry array last stack".split())
def test_an_uncompiled_rule_reads_what_its_own_call_saved(place):
    holder, table, array, items = types.SimpleNamespace(slope=None), {}, np.zeros(3), []
    slotted, latest, log, counts = Slotted(), None, [], {"function": 0, "rule": 0}

    def set_variable(value):
        nonlocal latest
        latest = value

    save, read = {
        "variable": (set_variable, lambda: latest),
        "slot": (lambda v: setattr(slotted, "slope", v), lambda: slotted.slope),
        "class": (lambda v: setattr(Slotted, "shared", v), lambda: Slotted.shared),
        "attribute": (lambda v: setattr(holder, "slope", v), lambda: holder.slope),
        "entry": (lambda v: table.update(slope=v), lambda: table["slope"]),
        "array": (lambda v: np.copyto(array, v), lambda: array),
        "last": (items.append, lambda: items[-1]),
        "stack": (items.append, lambda: items.pop()),
    }[place]

    def rule(g, ans, x):
        log.append("rule")
        counts["rule"] += 1
        return g * read()

    @wg.custom_gradient(rule)
    def sine(x):
        log.append("function")
        counts["function"] += 1
        save(np.cos(x))
        return np.sin(x)

    expected = np.cos(X) * np.cos(np.sin(X)) * np.cos(np.sin(np.sin(X)))
    np.testing.assert_allclose(wg.grad(lambda x: np.sum(sine(sine(sine(x)))))(X), expected)
    assert log == 3 * ["function"] + 3 * ["rule"] and counts == {"function": 3, "rule": 3}
    if place == "stack":
        assert not items
    else:
        np.testing.assert_allclose(read(), np.cos(np.sin(np.sin(X))))
        tall = wg.jacobian(lambda x: np.tile(sine(sine(sine(x))), 2))(X)
        np.testing.assert_allclose(tall[:3], np.diag(expected))


def test_an_uncompiled_rule_does_not_see_tracked_values_written_later():
    def loss(x):
        w = types.SimpleNamespace(factor=np.ones(3))
        y = wg.custom_gradient(lambda g, ans, t: g * w.factor)(lambda t: t * w.factor)(x)
        w.factor[:] = x
        return np.sum(y * y * w.factor)

    np.testing.assert_allclose(wg.hessian(loss)(X), np.diag(6 * X))


def test_a_rule_that_gives_none_for_a_constant_array_has_derivatives():
    scaled = wg.custom_gradient(lambda g, ans, x, w: (g * w, None))(lambda x, w: x * w)
    curvature = wg.jit(wg.hessian(lambda x, w: np.sum(scaled(x, w) ** 2)))
    np.testing.assert_allclose(curvature(X, 2 * X), np.diag(8 * X**2))
