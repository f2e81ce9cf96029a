"""Notes the ties that tracked values meet, and the comparisons that close in on one."""

from __future__ import annotations

import copy
import functools
import operator
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

import numpy as np

from withgrad.eager.graph import NO_LEVELS, Level, Node, clock, open_levels, plain, watcher
from withgrad.eager.tracked import Tracked, operand_of
from withgrad.errors import PACKAGE_FOLDER, Location
from withgrad.ops import core, ties
from withgrad.ops.core import Array
from withgrad.ops.elementwise import BY_NAME, Elementwise
from withgrad.ops.limits import Nudge
from withgrad.ops.ties import NAN_TESTS, POWERS, SIGN_TESTS, TIES, Kind, Site

WATCHED = frozenset(BY_NAME[name] for name in (*TIES, "floor"))
_NEAR = 2 * ties.LARGEST_TOLERANCE
# A search is closing in once its gap has about three times running been far below its recent ones.
# At first less will do, since a coarse search is soon over.
_FORGETTING, _FAR_BELOW, _AT_FIRST, _STREAK = 0.9, 0.03, 0.75, 3
# A block cannot be run again. There withgrad's own ties pass, except those it makes for the user.
_FOR_THE_USER = tuple(
    PACKAGE_FOLDER + part.replace("/", os.sep)
    for part in """eager/ ops/ runtime/ derivatives.py library/ufuncs.py library/series.py
    library/masked.py""".split()
)
_SWEEPS = tuple(PACKAGE_FOLDER + f"eager{os.sep}{name}.py" for name in ("backward", "tangents"))
_STAND_INS = PACKAGE_FOLDER + f"library{os.sep}"
# The rest of withgrad, like its `math`, compares only to check domains or keep derivatives right.
_USERS, _ENGINE, _SWEEP, _LIBRARY, _CHECK = "user's", "engine", "sweep", "library", "check"
_PREDICATES = frozenset(
    """isclose allclose array_equal array_equiv ceil floor nan_to_num any_ all_ count_nonzero
    nonzero flatnonzero argwhere where astype argmax argmin nanargmax nanargmin
    searchsorted digitize isin matrix_rank""".split()
)


class Decision(NamedTuple):
    name: str
    sources: Sequence[Node | Array]
    site: Site
    result: Node | None
    is_users: bool
    is_repeat: bool = False  # its place has compared before, as the test of an iteration does

    def gap(self, values: Sequence[Array]) -> tuple[Array, Array]:
        return ties.gap(self.name, type(self.sources[0]) is Node, *values)

    @property
    def values(self) -> list[Array]:
        return [plain(source) for source in self.sources]


class Log:
    """What one block has met."""

    newest = -1  # when the latest was begun, so that a call which begins none need not look for one

    def __init__(self) -> None:
        Log.newest = next(clock)
        self.ties: list[Decision] = []
        self.closing: list[Decision] = []
        # By place: the recent size, the share of it that is small, and the streak of small ones.
        self.gaps: dict[tuple[int, int], tuple[float, float, float]] = {}
        self.floored: set[bytes] = set()  # whole numbers, at which `floor` meets `ceil`
        self.inherited: list[Site] = []  # where a derivative inside it was corrected
        self.origins: list[Node] = []  # its inputs, in forward mode
        self.is_second_order = False  # it has followed another derivative being taken
        self.results: list[Array] = []  # the leaves of its function's result
        self.again: Callable[[], tuple[object, object]] | None = None  # runs that function

    def is_closing_in(self, frame: FrameType, gap: float) -> bool:
        if not 0 < gap < np.inf:
            return False
        place = _place(frame)
        recent, share, streak = self.gaps.get(place, (0.0, 1.0, 0.0))
        is_small = gap < share * recent
        streak = min(streak + 1, _STREAK) if is_small else max(streak - 0.5, 0)
        self.gaps[place] = (
            max(gap, _FORGETTING * recent),
            max(_AT_FIRST * share, _FAR_BELOW),
            streak,
        )
        return is_small and streak >= _STREAK

    @property
    def has_news(self) -> bool:
        return bool(self.ties or self.closing or self.inherited)


def log_of(level: Level) -> Log:
    if level.ties is None:
        level.ties = Log()
    return level.ties


@functools.cache
def _code_in(file: str) -> str:
    if not file.startswith(PACKAGE_FOLDER):
        return _USERS
    if file in _SWEEPS:
        return _SWEEP
    if file.startswith(_FOR_THE_USER):
        return _ENGINE
    return _LIBRARY if file.startswith(_STAND_INS) and "math_module" not in file else _CHECK


def _caller() -> tuple[FrameType, str]:
    """The user's frame, and whose the operation is."""
    frame, whose = sys._getframe(3), _USERS
    while (code := _code_in(frame.f_code.co_filename)) is not _USERS and frame.f_back:
        if code is _SWEEP:
            return frame, _SWEEP
        if code is not _ENGINE:
            whose = _USERS if frame.f_code.co_name.lstrip("_") in _PREDICATES else code
        frame = frame.f_back
    return frame, whose


def _place(frame: FrameType) -> tuple[int, int]:
    return id(frame.f_code), frame.f_lasti


def _site(name: str, frame: FrameType) -> Site:
    return TIES[name].site(name, Location(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti))


def notice(op: Elementwise, sources: Sequence[Array], values: Sequence[Array], ans: Array) -> None:
    if is_aside.get():
        return
    name, most = op.name, 0.0
    if name == "floor":
        return _note_floor(sources[0], values[0], ans)
    if name in SIGN_TESTS:
        least, most = _gaps(values[0], values[1] if len(values) == 2 else 0.0)
        is_near = least <= _NEAR
    else:
        if name in ("equal", "not_equal") and sources[0] is sources[1]:
            name, sources, values = "isnan", sources[:1], values[:1]
        if not (is_near := _is_on_edge(name, values)):
            return
    frame, whose = _caller()
    tie, is_users = TIES[name], whose is _USERS
    is_check = whose is _CHECK and tie.kind is Kind.COMPARISON
    if whose is _SWEEP or is_check or not (is_users or is_near):
        return
    first, second = sources[0], sources[-1] if tie.edge is None or name == "hypot" else None
    levels = first.levels if type(first) is Node else NO_LEVELS
    if type(second) is Node and second.levels is not levels:
        levels = levels | second.levels
    decision = None
    if is_near and not (first is second and tie.edge is None and len(sources) == 2):
        result = ans.node if isinstance(ans, Tracked) else None
        decision = Decision(name, sources, _site(name, frame), result, is_users)
        if name in SIGN_TESTS and least:
            with np.errstate(all="ignore"):
                decision = decision if np.any(ties.is_tied(*decision.gap(values))) else None
    rehearsal = rehearsing.get()
    for level in levels:
        if level.open and level.serial > deaf_until.get():
            log = rehearsal.log if rehearsal else level.ties or log_of(level)
            if decision:
                log.ties.append(decision._replace(is_repeat=_place(frame) in log.gaps))
            # A watcher of operations looks for jumps by bisection, and accounts for them itself.
            if most and is_users and log.is_closing_in(frame, most) and not watcher.get():
                log.closing.append(Decision(name, sources, _site(name, frame), None, True))
            if rehearsal:
                return


def _note_floor(source: Node | Array, value: Array, ans: Array) -> None:
    if type(source) is Node and np.any(value == ans):
        for level in source.levels:
            log_of(level).floored.add(np.asarray(value).tobytes())


def _is_on_edge(name: str, values: Sequence[Array]) -> bool:
    if name in POWERS and type(values[1]) is int:
        return False
    if name != "ceil" and name not in NAN_TESTS:
        is_equal = operator.eq(*TIES[name].sides(*values))
        if not (is_equal.any() if type(is_equal) is np.ndarray else is_equal):
            return False
        if name not in POWERS and name != "hypot":
            return True
    return bool(np.any(ties.is_tied(*ties.gap(name, True, *values))))


def _gaps(left: Array, right: Array) -> tuple[float, float]:
    if isinstance(left, float) and isinstance(right, (float, int)):
        gap = abs(float(left) - float(right))
        return gap, gap
    with np.errstate(all="ignore"):
        gaps = np.abs(np.subtract(left, right, dtype=np.float64))
    return np.fmin.reduce(gaps, None, initial=np.inf), np.fmax.reduce(gaps, None, initial=0.0)


Visit = tuple[Site, int]  # a site, and how often it has been reached


def _is_real(x: Array) -> bool:
    is_plain = isinstance(x, np.ndarray | np.generic | float | int | list | tuple)
    return isinstance(x, Tracked) or (is_plain and not (core.is_numeric(x) and x.dtype.kind == "c"))


class OutOfFuel(BaseException):
    """Ends a nudged run that seems endless, whatever it catches."""


class Rehearsal:
    """One more run of a function, at nudged inputs. One with no nudge fills in `tied`."""

    def __init__(
        self, nudge: Nudge, tied: dict[Visit, tuple[Array, list[Array]]], fuel: float = 0
    ) -> None:
        self.nudge, self.tied, self.fuel = nudge, tied, fuel
        self.visits = Counter[Site]()
        self.log = Log()
        self.position = self.blocks = 0
        self.changes: list[Array] = []  # of the outermost block's inputs

    def nudged(self, leaves: list[Array]) -> list[Array]:
        size = self.nudge.inner_size if self.blocks else self.nudge.size
        # An inner block moves alike each time, or a Newton iteration on it could never settle.
        self.position = ties.INNER_POSITION * open_levels() if self.blocks else 0
        changes = [size * self.offset(plain(operand_of(leaf))) for leaf in leaves]
        self.changes = self.changes if self.blocks else changes
        self.blocks += 1
        return [leaf + change for leaf, change in zip(leaves, changes)]

    def tangents(self, given: list[Array]) -> list[Array]:
        """For the block just opened. A nudge of the outermost alone asks for its own effect."""
        return self.changes if self.blocks == 1 and not self.nudge.is_nested else given

    def offset(self, x: Array) -> Array:
        x = np.asarray(x)
        positions = self.position + np.arange(x.size, dtype=float).reshape(x.shape)
        self.position += x.size
        step = ties.offset(x.astype(float), positions, float(self.nudge.direction))
        return (
            float(step) if x.ndim == 0 else step.astype(x.dtype if x.dtype.kind == "f" else float)
        )

    def constant(self, value: Array, location: Location) -> Array:
        visit = self.visit(Site(Kind.KINK, "constant", location))
        if not self.nudge.size:
            self.tied[visit] = True, [copy.copy(value)]
        if self.nudge.is_nested or visit not in self.tied:
            return value
        return copy.copy(self.tied[visit][1][0])

    def visit(self, site: Site) -> Visit:
        self.visits[site] += 1
        return site, self.visits[site]

    def held(self, op: Elementwise, operands: tuple[Array, ...]) -> tuple[Array, ...]:
        """The operands, put back on the tie wherever the nudge is to leave it alone."""
        self.fuel -= 1
        if self.fuel < 0:
            raise OutOfFuel
        if is_aside.get() or op.name not in TIES or (self.nudge.size and not self.nudge.held):
            return operands
        frame, whose = _caller()
        # Complex and labelled operands come this way again, as the real arrays in them.
        if whose is _SWEEP or not all(map(_is_real, operands)):
            return operands
        site = _site(op.name, frame)
        visit = self.visit(site)
        if not self.nudge.size:
            values = [np.array(plain(operand_of(x)))[()] for x in operands]
            is_tied = ties.is_tied(*ties.gap(op.name, isinstance(operands[0], Tracked), *values))
            if np.any(is_tied):
                self.tied[visit] = is_tied, values
        elif site in self.nudge.held and visit in self.tied:
            is_tied, values = self.tied[visit]
            if list(map(np.shape, values)) == list(map(np.shape, operands)):
                hold = TIES[op.name].held
                return tuple(
                    hold(is_tied, x, np.broadcast_to(value, np.shape(is_tied))[()])
                    if isinstance(x, Tracked)
                    else x
                    for x, value in zip(operands, values)
                )
        return operands


is_aside: ContextVar[bool] = ContextVar("is_aside", default=False)  # see `ops.probes.aside`
deaf_until: ContextVar[int] = ContextVar("deaf_until", default=-1)  # earlier blocks note no ties
rehearsing: ContextVar[Rehearsal | None] = ContextVar("rehearsing", default=None)
