"""What the three categories share: identity, `>>`, `@`, swap and the bimonoid."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Self

import numpy as np

from withgrad.learn.boxes import Owner, Routing, Sum
from withgrad.learn.data import whole_number
from withgrad.learn.pictures import diagram, figures
from withgrad.learn.wiring import Box, Params, Step, placed, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Arrow:
    """A map from `dom` numbers to `cod` numbers, with an owner for each entry of `params`."""

    dom: int
    cod: int
    steps: tuple[Step, ...]
    owners: tuple[Owner, ...]

    @classmethod
    def _category(cls) -> type[Self]:
        """Network, Para or Learner, whichever this class is or derives from."""
        return next(base for base in cls.__mro__ if Arrow in base.__bases__)

    @classmethod
    def _of(cls, dom: int, cod: int, steps: tuple[Step, ...], owners: tuple[Owner, ...]) -> Self:
        arrow = object.__new__(cls._category())
        arrow.dom, arrow.cod, arrow.steps, arrow.owners = dom, cod, steps, owners
        return arrow

    def _hold(self, box: Box, owners: tuple[Owner, ...]) -> Self:
        self.dom, self.cod, self.owners = box.dom, box.cod, owners
        self.steps = (Step(box, 0, tuple(range(len(owners)))),)
        return self

    @classmethod
    def _of_box(cls, box: Box, owners: tuple[Owner, ...] = ()) -> Self:
        return object.__new__(cls._category())._hold(box, owners)

    @classmethod
    def _structural(cls, box: Box) -> Self:
        return cls._of_box(box)

    @classmethod
    def identity(cls, n: int) -> Self:
        """`n` plain wires."""
        n = whole_number(n, "a width")
        return cls._of(n, n, (), ())

    @classmethod
    def swap(cls, m: int, n: int) -> Self:
        """Takes `m` numbers and then `n`, and gives the `n` and then the `m`."""
        m, n = whole_number(m, "a width"), whole_number(n, "a width")
        return cls._of_box(Routing("swap", m + n, (m, m + n), (0, m)))

    @classmethod
    def copy(cls, n: int) -> Self:
        """Takes `n` numbers, and gives them twice."""
        n = whole_number(n, "a width")
        return cls._structural(Routing("copy", n, (0, n), (0, n)))

    @classmethod
    def discard(cls, n: int) -> Self:
        """Takes `n` numbers, and gives none."""
        return cls._structural(Routing("discard", whole_number(n, "a width")))

    @classmethod
    def add(cls, n: int) -> Self:
        """Takes two groups of `n` numbers, and gives their sum."""
        return cls._structural(Sum("add", 2, whole_number(n, "a width")))

    @classmethod
    def zero(cls, n: int) -> Self:
        """Takes nothing, and gives `n` zeros."""
        return cls._structural(Sum("zero", 0, whole_number(n, "a width")))

    def _followed_by(self, other: Self, offset: int, dom: int, cod: int) -> Self:
        if other._category() is not self._category():
            raise TypeError(
                f"cannot compose a {self._category().__name__} with a "
                f"{other._category().__name__}: convert one with to_para or to_learner"
            )
        slots = range(len(self.owners), len(self.owners) + len(other.owners))
        steps = self.steps + placed(other.steps, offset, slots)
        return self._of(dom, cod, steps, self.owners + other.owners)

    def __rshift__(self, other: Self) -> Self:
        if not isinstance(other, Arrow):
            return NotImplemented
        if self.cod != other.dom:
            raise ValueError(
                f"cannot compose {self!r} >> {other!r}: "
                f"the left gives width {self.cod}, but the right takes width {other.dom}"
            )
        return self._followed_by(other, 0, self.dom, other.cod)

    def __matmul__(self, other: Self) -> Self:
        if not isinstance(other, Arrow):
            return NotImplemented
        return self._followed_by(other, self.cod, self.dom + other.dom, self.cod + other.cod)

    def init(self, rng: np.random.Generator | int | None = None) -> Params:
        """Starting parameters: one entry for each parameterised part, left to right."""
        rng = np.random.default_rng(rng)
        return tuple(owner.init(rng) for owner in self.owners)

    def _checked(self, params: object) -> Params:
        if not isinstance(params, (tuple, list)):
            raise TypeError(
                "params must be a tuple with an entry for each parameterised part, as `init` gives"
            )
        if len(params) != len(self.owners):
            raise ValueError(
                f"params has {len(params)} entries, but there are "
                f"{len(self.owners)} parameterised parts"
            )
        return tuple([self.owners[k].checked(params[k], k) for k in range(len(params))])

    def __repr__(self) -> str:
        return f"<{self._category().__name__} {self.dom} -> {self.cod}: {summary(self.steps)}>"

    def draw(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """The string diagram, as a Matplotlib figure; saved if a path is given."""
        return figures.saved(diagram.draw(self.dom, self.steps), path)

    def _repr_svg_(self) -> str | None:
        return figures.svg_of(self.draw)
