"""`jit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from withgrad.eager.calls import call
from withgrad.eager.graph import observers
from withgrad.eager.tracked import Tracked, promoted
from withgrad.errors import GuardFailed
from withgrad.trees import leaves
from withgrad.wrapping import Wrapper

F = TypeVar("F", bound=Callable[..., Any])
MISS = object()  # what a variant returns for a call that it was not compiled for
_MOST_VARIANTS = 64
_TRIAL_RATIO = 16


class Compiled(Wrapper):
    """A function and its variants: native code for each kind of call that it has met."""

    compiles = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.variants: list[Any] = []
        self.sizes: dict[str, set[int]] = {}
        self.speculates = True
        self.elements = 0  # in the arrays of the last call that was compiled

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (promoted.get() or observers.get()):
            again = False
            try:
                for variant in self.variants:
                    result = variant.call(args, kwargs)
                    if result is not MISS:
                        return result
                variant = self.compile(args, kwargs)
                if variant is not None:
                    return variant.first_call(args, kwargs)
            except GuardFailed:  # nothing that the call has done so far can be seen
                self.variants, self.speculates = [], False
                again = True
            if again:
                return self(*args, **kwargs)
        # Uncompiled differentiation is under way, and has to see each operation.
        return call(self.__wrapped__, *args, **kwargs)

    def compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = leaves((args, kwargs))
        if any(isinstance(leaf, Tracked) for leaf in given):
            return None
        from withgrad.runtime.variant import compile_variant  # LLVM is slow to import

        elements = sum(leaf.size for leaf in given if isinstance(leaf, np.ndarray))
        # After a trial on a little data comes the real problem, which deserves fixed lengths.
        flexible = len(self.variants) != 1 or elements <= _TRIAL_RATIO * self.elements
        self.elements = elements
        variant = compile_variant(
            self.__wrapped__, args, kwargs, self.sizes, self.speculates, flexible
        )
        if variant is not None:
            self.variants = [variant, *self.variants[: _MOST_VARIANTS - 1]]
        return variant


def jit(f: F) -> F:
    """`f`, compiled to native code on its first call.

    It does what `f` does in plain Python, up to rounding, or raises `CompileError`.

    >>> @jit
    ... def halvings(x):
    ...     count = 0
    ...     while x > 1:
    ...         x, count = x / 2, count + 1
    ...     return count
    >>> halvings(1000.0)
    10
    """
    return f if isinstance(f, Compiled) else cast(F, Compiled(f))
