"""Markov kernels: the arrows of the Giry monad's Kleisli category."""

from __future__ import annotations

from withgrad.extend import bindings_of, followed
from withgrad.prob.checks import as_measure, require_current
from withgrad.prob.exact import BIND
from withgrad.prob.measure import Dirac, Measure
from withgrad.prob.types import KernelFunction, Outcome


class Kernel:
    """A function from an outcome to a measure. `Kernel(Dirac)` is the identity.

    >>> from withgrad.prob import Finite
    >>> step = Kernel(lambda x: Finite({x - 1: 0.5, x + 1: 0.5}))
    >>> print((step >> step)(0).variance(), (step**10)(0).variance())
    2.0 10.0
    """

    def __init__(self, function: KernelFunction) -> None:
        if not callable(function):
            raise TypeError("a kernel is a function from an outcome to a measure")
        self._function, self._bindings = function, bindings_of(function, "kernel")

    def _kernel_function(self) -> KernelFunction:
        require_current(self._bindings)
        return self._function

    @followed
    def __call__(self, x: Outcome) -> Measure:
        return as_measure(self._kernel_function()(x))  # type: ignore[no-any-return]

    def __rshift__(self, other: KernelFunction) -> Kernel:
        """This kernel, then `other`."""
        return Kernel(_Sequence(self, other if isinstance(other, Kernel) else Kernel(other)))

    def __matmul__(self, other: KernelFunction) -> Kernel:
        """Both kernels, independently, from a pair to a measure of pairs."""
        second = Kernel(other)

        def side_by_side(pair: Outcome) -> Measure:
            a, b = pair
            return self(a) @ second(b)

        return Kernel(side_by_side)

    def __pow__(self, times: int) -> Kernel:
        """This kernel, `times` times over."""
        if times < 0 or times != int(times):
            raise ValueError("a kernel can be repeated only a whole number of times, from zero up")
        return Kernel(lambda x: Dirac(x)._then(BIND, self._kernel_function(), int(times)))


class _Sequence:
    """Two kernels in a row. However deeply these nest, calling one makes a flat chain."""

    def __init__(self, first: Kernel, second: Kernel) -> None:
        self.first, self.second = first, second

    def __call__(self, x: Outcome) -> Measure:
        measure: Measure = Dirac(x)
        pending = [self.second, self.first]
        while pending:
            function = pending.pop()._kernel_function()
            if isinstance(function, _Sequence):
                pending.append(function.second)
                pending.append(function.first)
            else:
                measure = measure.bind(function)
        return measure
