"""Operations on whole arrays that carry their own derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from withgrad.ops.overloaded import Overloaded

Function = Callable[..., Any]


class Primitive:
    """A function of arrays (positional) and fixed options (keywords), giving new arrays.

    The result is one array or scalar, or a tuple of them. Every callback takes the same options.

    forward: the meaning, on plain NumPy values.
    vjp: `vjp(needed, g, ans, *arrays)` in plain NumPy gives a tuple with one cotangent per array.
        Those not `needed` may be `None`. Without a `vjp` the result is piecewise constant.
    result: `result(*arrays)` gives arrays of the result's shapes and dtypes, as `np.empty` would.
        With it, compiled code can call `forward` through the interpreter.
    inline: plain loops that compiled code runs, and differentiates, in place of `forward`.
    kernel: plain loops that compiled code runs in place of `forward`, with `vjp` as derivative.
    is_custom: the user wrote it, so it may keep or overwrite the arrays it handles.
    can_fail: whether `forward` may raise `LinAlgError`, which a `try` would have to see.
    takes_out: `forward` accepts `out=`, a C-contiguous array for its result, which spares
        compiled code a large temporary.

    `inline` is tried first, then `kernel`. Each may decline by returning `NotImplemented`, which
    it must decide on values that are `known` while compiling.
    """

    def __init__(
        self,
        forward: Function,
        vjp: Function | None = None,
        result: Function | None = None,
        inline: Function | None = None,
        kernel: Function | None = None,
        is_custom: bool = False,
        can_fail: bool = True,
        takes_out: bool = False,
    ) -> None:
        self.name: str = getattr(forward, "__name__", "function").lstrip("_")
        self.forward = forward
        self.vjp = vjp
        self.result = result
        self.inline = inline
        self.kernel = kernel
        self.is_custom = is_custom
        self.can_fail = can_fail
        self.takes_out = takes_out

    def __call__(self, *operands: Any, **options: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Overloaded):
                return operand._primitive(self, operands, options)
        return self.forward(*operands, **options)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


def primitive(**rules: Any) -> Callable[[Function], Primitive]:
    """Decorates the NumPy meaning of a `Primitive`."""
    return lambda forward: Primitive(forward, **rules)
