"""What native code takes for granted is checked first, and refused in words."""

import ctypes
import sys

import numpy as np
import pytest
from scipy.linalg import cython_blas

import withgrad as wg
from withgrad.backends.cpu import blas, layouts, symbols, target

A = np.random.default_rng(0).normal(size=(190, 200))


def double():
    return wg.jit(lambda x: 2 * x)(1.0)


@pytest.mark.parametrize("name", ["x86_64", "i386", "help", "pentium4", "x86-64 "])
def test_an_unusable_processor_name(monkeypatch, name):
    monkeypatch.setenv("WITHGRAD_CPU", name)
    with pytest.raises(ValueError, match=r"WITHGRAD_CPU.*choose from generic"):
        double()


def test_a_processor_newer_than_this_one(monkeypatch):
    old = target.Target("x86_64-unknown-linux-gnu", "core2", "+sse2,+sse3,-avx")
    monkeypatch.setattr(target, "_detected", lambda: old)
    monkeypatch.setenv("WITHGRAD_CPU", "haswell")
    with pytest.raises(ValueError, match=r"choose from generic, x86-64, core2$"):
        target.host()


def test_every_offered_processor_runs(monkeypatch):
    for name in {older.cpu for older in target._older(target.host()).values()}:
        monkeypatch.setenv("WITHGRAD_CPU", name)
        np.testing.assert_allclose(wg.jit(lambda x: np.tanh(x))(A[0]), np.tanh(A[0]))


def test_no_gil(monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    with pytest.raises(wg.CompileError, match="gil=1"):
        double()


def test_arrays_laid_out_otherwise(monkeypatch):
    monkeypatch.setattr(layouts, "DTYPE", layouts.DTYPE - 8)
    with pytest.raises(wg.CompileError, match="lays out its arrays"):
        double()


def test_a_sampler_that_numpy_does_not_export():
    with pytest.raises(wg.CompileError, match="does not export random_nothing"):
        symbols.address_of("wg.random.random_nothing")


@pytest.fixture
def other_blas(monkeypatch):
    """Puts in SciPy's place a `dgemm` that reads 64-bit sizes, and notes them."""
    seen, kind = [], ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)
    real, kept = kind(blas.address_of("dgemm")), []

    @kind
    def dgemm(*pointers):
        seen.extend(ctypes.c_int64.from_address(pointers[k]).value for k in (2, 3, 4, 7, 9, 12))
        real(*pointers)

    def install(integer):
        types = [{"c": "char", "i": integer, "d": "double"}[code] for code in "cciiiddididdi"]
        kept.append(f"void ({' *, '.join(types)} *)".encode())
        make = ctypes.PYFUNCTYPE(ctypes.py_object, kind, ctypes.c_char_p, ctypes.c_void_p)
        capsule = make(("PyCapsule_New", ctypes.pythonapi))(dgemm, kept[-1], None)
        monkeypatch.setitem(cython_blas.__pyx_capi__, "dgemm", capsule)
        return seen

    symbols.address_of.cache_clear()
    yield install
    symbols.address_of.cache_clear()


def test_blas_with_64_bit_integers(other_blas):
    seen = other_blas("int64_t")
    np.testing.assert_allclose(wg.jit(lambda a: a @ a.T)(A), A @ A.T, atol=1e-11)
    assert set(seen) == {190, 200}


def test_blas_with_unknown_integers(other_blas):
    other_blas("short")
    with pytest.raises(wg.CompileError, match="BLAS declares dgemm"):
        wg.jit(lambda a: a @ a.T)(A)
