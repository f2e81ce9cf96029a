"""Declares stand-ins right for complex arguments. Any other refuses them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from withgrad.library.signatures import COMPLEX_FORMS
from withgrad.ops import registry
from withgrad.ops.complex.rules import STAND_INS, Function


def _stand_in(original: Function | str) -> Function:
    """A string names a method of arrays."""
    if isinstance(original, str):
        return registry.METHODS[np.ndarray, original]
    return registry.FUNCTIONS.get(original, original)


def takes_complex(*originals: Function | str) -> None:
    """For functions whose stand-ins are right for complex values just as they are."""
    for stand_in in map(_stand_in, originals):
        STAND_INS[stand_in] = stand_in


def on_complex(*originals: Function | str) -> Callable[[registry.F], registry.F]:
    """Makes the decorated function stand in for the originals when an argument is complex."""

    def enter(function: registry.F) -> registry.F:
        STAND_INS.update(dict.fromkeys(map(_stand_in, originals), function))
        COMPLEX_FORMS.extend((f, function) for f in originals if not isinstance(f, str))
        return function

    return enter
