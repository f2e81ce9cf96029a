"""The kinds of value that this package's functions take."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from withgrad.extend import Tracked

if TYPE_CHECKING:
    from withgrad.prob.measure import Measure

Outcome = Any  # whatever the user's functions make: numbers, arrays, tuples, text or measures
Numbers = ArrayLike | Tracked
Seed = np.random.Generator | int | None
Estimator = Literal["auto", "pathwise", "score"]
Function = Callable[[Outcome], Outcome]
KernelFunction = Callable[[Outcome], "Measure"]
