"""The derivative at a tie, as the limit of the derivatives beside it.

Where the function is smooth, the derivative tends to one limit from every side, and that is the
answer. Where it does not, some of the ties are true kinks. The fewest sites whose ties have to be
held to their conventions for a limit to exist are those kinks, and the limit is taken around them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from withgrad.errors import Refusal, TieRefusal
from withgrad.ops.core import Array
from withgrad.ops.ties import Kind, Site

# A step is 2 ** -rung times the size of each input.
_FIRST_RUNG, _QUICK_RUNG = 4, 11
_WEIGHTS = np.array([-1.0, 14.0, -56.0, 64.0]) / 21  # a cubic through four rungs, at 0
_SETTLED, _USABLE = 1e-8, 1e-4  # relative errors
_DIRECTIONS, _GLANCES, _HALF_LINES = 4, 10, 12
_MOST_GUESSES, _LONGEST_RUN = 40, 4
SOLVERS = (
    "use scipy.optimize.brentq for a root or scipy.optimize.minimize_scalar for a minimum, or give "
    "the search its derivative with wg.custom_gradient"
)


def fuel(work: float) -> float:
    """The iterations that a nudged run may take: outside its domain, a solver may never stop."""
    return 20 * work + 20_000


class Nudge(NamedTuple):
    size: float
    direction: int = 0
    held: frozenset[Site] = frozenset()  # their ties keep their conventions
    is_nested: bool = True  # the inputs of derivatives inside this one move too

    @property
    def inner_size(self) -> float:
        """Too small to cancel the outer nudge."""
        return 0.19 * self.size * self.is_nested


class Reading(NamedTuple):
    """Flat arrays of what is differentiated and of its derivatives."""

    values: np.ndarray
    slopes: np.ndarray
    rise: np.ndarray | None = None  # the values' change along the nudge, by their derivatives


Probe = Callable[[Nudge], Reading | None]  # None outside the function's domain


class Suspects(NamedTuple):
    ties: Sequence[Site]  # exact ones, which a nudge undoes
    searches: Sequence[Site]  # comparisons that close in on something


class Limit(NamedTuple):
    slopes: np.ndarray
    error: np.ndarray
    scale: np.ndarray


def refusal(site: Site, reason: str, way_out: str, kind: type[Refusal] = Refusal) -> Refusal:
    error = kind(reason, way_out)
    error.location = site.location or error.location
    return error


def search_refusal(site: Site) -> Refusal:
    reason = (
        "the result depends on a differentiated value through this comparison, as in bisection or "
        "a golden-section search, and comparisons carry no derivative"
    )
    return refusal(site, reason, SOLVERS)


def true_slopes(probe: Probe, centre: Reading, suspects: Suspects, exact: bool) -> np.ndarray:
    """The derivatives at a point, given the path's. `exact` is false if an input is float32."""
    if not np.isfinite(centre.values).all():
        return centre.slopes
    point = _Point(functools.cache(probe), centre, list(suspects.ties), exact)
    with np.errstate(all="ignore"):
        if suspects.searches and point.is_staircase():
            raise search_refusal(suspects.searches[0])
        return point.slopes() if suspects.ties else centre.slopes


class _Point:
    def __init__(self, probe: Probe, centre: Reading, sites: list[Site], exact: bool) -> None:
        self.probe, self.centre, self.sites = probe, centre, sites
        self.rounding = float(np.finfo(np.float64 if exact else np.float32).eps)
        self.fine_rung, self.last_rung = (28, 44) if exact else (17, 19)
        self.path = np.where(np.isfinite(centre.slopes), centre.slopes, 0.0)
        self.cannot_jump = all(site.kind is Kind.KINK for site in sites)

    def is_staircase(self) -> bool:
        """Whether differences of values contradict the derivative, alike at three scales."""
        excesses = []
        for rung in [2, 3, 4, 5, *range(6, self.fine_rung, 2)]:
            step = 2.0**-rung
            up, down = (self.probe(Nudge(h, is_nested=False)) for h in (step, -step))
            if up is None or down is None:
                continue
            if up.rise is None or down.rise is None:
                return True
            secant = (up.values - down.values) / (2 * step)
            excesses.append(secant - (up.rise - down.rise) / (2 * step))
            noise = 1e-6 * abs(secant) + 100 * self.rounding * abs(up.values) / step
            if len(excesses) >= 3:
                if (abs(excesses[-2]) > noise + 2 * np.ptp(excesses[-3:], axis=0)).any():
                    return True
            if rung > _QUICK_RUNG + 2 and (abs(excesses[-1]) <= 1e3 * noise).all():
                break
        return False

    def slopes(self) -> np.ndarray:
        if _Line(self, 0, None).confirms_path():
            return self.centre.slopes
        fewest = len(self.sites)  # that have been enough to hold, and left the path as it was
        for held in self.guesses():
            if len(held or ()) > fewest:
                break
            found = self.slopes_holding(held)
            if found is not None and (found is not self.centre.slopes or not held):
                return found
            if found is not None:  # half of a smooth tie may be held, and a jump left free
                fewest = len(held or ())
        if self.is_cornered() or self.has_no_slopes_nearby():
            reason = "the function fails nearby, so its derivative at the tie cannot be found"
            raise self.refusal(reason)
        return self.centre.slopes

    def slopes_holding(self, held: frozenset[Site] | None) -> np.ndarray | None:
        """The limit, if there is one while some sites keep their conventions."""
        line, path = self.line_inside(held), self.centre.slopes
        if line.has_kink():
            return None
        if held is not None and line.confirms_path():
            return path
        if (limit := line.limit()) is None:
            return None
        least = 10 * limit.error + self.tolerance(_SETTLED) * limit.scale
        differs = np.where(np.isfinite(path), abs(limit.slopes - self.path) > least, held is None)
        if not differs.any():
            return path
        if not self.holds_all_round(limit, held):
            return None
        if (limit.error > self.tolerance(_USABLE) * limit.scale)[differs].any():
            reason = "the derivatives nearby are too inexact to give the derivative at the tie"
            raise self.refusal(reason)
        return np.where(differs, limit.slopes, path)

    def line_inside(self, held: frozenset[Site] | None) -> _Line:
        """The first line, unless both its sides leave the domain and another line's do not."""
        lines = [_Line(self, direction, held) for direction in range(_HALF_LINES)]
        return next((line for line in lines if line.inside()), lines[0])

    def is_cornered(self) -> bool:
        """Whether ties that may cancel cannot be looked into, as where inputs must sum to 1."""
        corners = [site for site in self.sites if site.kind is not Kind.ROOT]
        if len(corners) < 1 + self.cannot_jump or not np.isfinite(self.centre.slopes).all():
            return False
        lines = (_Line(self, 0, held) for held in (None, frozenset(self.sites)))
        return not any(line.inside() for line in lines)

    def has_no_slopes_nearby(self) -> bool:
        """Whether both sides have values, but lack a derivative that the path claims to have."""
        up, down = (_Line(self, 0, None).at(side, _QUICK_RUNG) for side in (1, -1))
        is_lost = np.isnan(up.slopes) & np.isnan(down.slopes) & np.isfinite(self.centre.slopes)
        return bool(np.isfinite([up.values, down.values]).all() and is_lost.any())

    def refusal(self, reason: str) -> Refusal:
        way_out = "move off the tie, or give this part its derivative with wg.custom_gradient"
        return refusal(self.sites[0], f"this line is tied here, and {reason}", way_out, TieRefusal)

    def guesses(self) -> Iterator[frozenset[Site] | None]:
        """Which sites may be the true kinks. At first, None: there is no kink anywhere."""
        yield None
        subsets = (itertools.combinations(self.sites, count) for count in range(len(self.sites)))
        yield from map(frozenset, itertools.islice(itertools.chain(*subsets), _MOST_GUESSES))
        if 2 ** len(self.sites) > _MOST_GUESSES:
            yield self.unpaired()

    def unpaired(self) -> frozenset[Site]:
        """The sites that are left once each short run of them whose kinks cancel has been freed."""
        held = frozenset(self.sites)
        for length in range(_LONGEST_RUN, 0, -1):
            for start in range(min(len(self.sites) - length + 1, _MOST_GUESSES)):
                fewer = held.difference(self.sites[start : start + length])
                if fewer != held and not _Line(self, 0, fewer).has_kink():
                    held = fewer
        return held

    def tolerance(self, wanted: float) -> float:
        return max(wanted, (wanted * self.rounding) ** 0.5 * 10)

    def has_kink_beside_roots(self, held: frozenset[Site] | None) -> bool:
        """With the roots that end the domain held, both sides of a line are in it."""
        lines = (_Line(self, k, self.edges(k).union(held or ())) for k in range(_DIRECTIONS))
        return any(line.has_kink() for line in lines)

    def edges(self, direction: int) -> frozenset[Site]:
        """The roots whose domains a line leaves. Any other, such as a norm, may be a kink."""
        roots = frozenset(site for site in self.sites if site.kind is Kind.ROOT)
        return frozenset(r for r in roots if len(_Line(self, direction, roots - {r}).inside()) < 2)

    def holds_all_round(self, limit: Limit, held: frozenset[Site] | None) -> bool:
        """One line can miss a kink: a median picks the same element from both of its ends."""
        first = self.line_inside(held)
        is_half = first.may_hide_a_kink()  # then only other lines can show it
        if len(first.inside()) == 1 and self.has_kink_beside_roots(held):
            return False
        for direction in range(1, _HALF_LINES if is_half else _DIRECTIONS):
            line = _Line(self, direction, held)
            if is_half and not line.inside():  # in a corner, where several roots' domains meet
                line = _Line(self, -direction, held)
            if line.has_kink() or ((other := line.limit()) is None and is_half and line.inside()):
                return False
            if other is not None:
                allowed = 10 * (limit.error + other.error) + 1e-3 * limit.scale
                if (abs(other.slopes - limit.slopes) > allowed).any():
                    return False
        # Where the shortest steps are exact, as in choosing an element, more lines come cheaply.
        lines = [_Line(self, direction, held) for direction in range(_DIRECTIONS + _GLANCES)]

        def miss(line: _Line) -> np.ndarray:
            return abs(line.at(1, self.fine_rung).slopes - limit.slopes)

        if all((miss(line) <= 1e-6 * limit.scale).all() for line in lines[:_DIRECTIONS]):
            return not any((miss(line) > 0.01 * limit.scale.max()).any() for line in lines)
        return True


class _Line:
    """The derivatives along one line through the point."""

    def __init__(self, point: _Point, direction: int, held: frozenset[Site] | None) -> None:
        self.point, self.direction, self.held = point, direction, held

    def at(self, side: int, rung: int) -> Reading:
        point, nudge = (
            self.point,
            Nudge(side * 2.0**-rung, self.direction, self.held or frozenset()),
        )
        found = point.probe(nudge)
        if found is not None and self.held is not None:
            # Whatever is left with every tie held is no doing of the free ones, so is taken out.
            rest = point.probe(nudge._replace(held=frozenset(point.sites)))
            found = rest and Reading(found.values, found.slopes - rest.slopes + point.path)
        if found is None or not np.isfinite(found.values).all():
            return Reading(point.centre.values * np.nan, point.path * np.nan)
        return found

    def both(self, rung: int) -> tuple[np.ndarray, np.ndarray]:
        return self.at(1, rung).slopes, self.at(-1, rung).slopes

    def miss(self, rung: int) -> tuple[np.ndarray, np.ndarray]:
        """How far the mean of the two sides is from the path's derivative, and may well be."""
        up, down = self.both(rung)
        allowed = self.point.tolerance(1e-7) * (abs(up) + 1e-2 * abs(up).max(initial=0))
        return abs((up + down) / 2 - self.point.centre.slopes), allowed + 1e-4 * abs(up - down)

    def confirms_path(self) -> bool:
        """At a step too short to pass anything by and, if need be, one that leaves a tolerance."""
        point = self.point
        fine, allowed = self.miss(point.fine_rung)
        if point.cannot_jump and (fine <= allowed).all():
            return True
        coarse, roomy = self.miss(_QUICK_RUNG)
        if not (fine <= np.fmax(allowed, roomy)).all():
            return False
        # What shrinks with the step is curvature, or other kinks, and no fault of the path's.
        return bool(
            (coarse <= roomy).all() or 3 * coarse.max() < self.miss(_QUICK_RUNG - 2)[0].max()
        )

    def has_kink(self) -> bool:
        """Whether the two sides differ by an amount that does not shrink with the step."""
        point = self.point
        up, down = self.both(point.fine_rung)
        jump, noise = up - down, 100 * point.rounding * np.fmax.reduce(abs(up), initial=0)
        is_kink = abs(jump) > point.tolerance(1e-6) * abs(up) + noise
        for wider in 4, 2:  # among many entries, some rounding errors agree at two steps by chance
            if is_kink.any():
                wide_jump = np.subtract(*self.both(point.fine_rung - wider))
                is_kink &= abs(jump - wide_jump) < 0.01 * abs(jump)
        return bool(is_kink.any())

    def inside(self) -> list[int]:
        """The sides in the domain."""
        rungs = (_QUICK_RUNG, self.point.fine_rung - 4)
        return [s for s in (1, -1) if any(np.isfinite(self.at(s, k).values).all() for k in rungs)]

    def may_hide_a_kink(self) -> bool:
        """Whether a root's domain leaves one side, which could be just one side of a kink."""
        free = [site for site in self.point.sites if site not in (self.held or ())]
        has_root = any(site.kind is Kind.ROOT for site in free)
        has_other = any(site.kind is not Kind.ROOT for site in free)
        return has_root and has_other and len(self.inside()) == 1

    def extrapolated(self, sides: list[int], rung: int, part: int) -> np.ndarray:
        rows = [[self.at(side, rung + k)[part] for k in range(len(_WEIGHTS))] for side in sides]
        return _WEIGHTS @ np.array(rows, float)

    def reaches_value(self, sides: list[int], rung: int) -> bool:
        """Whether the values on some side lead to the value at the point itself."""
        value = self.point.centre.values
        change = np.array([abs(self.at(side, rung).values - value) for side in sides])
        miss = abs(self.extrapolated(sides, rung, 0) - value)
        allowed = self.point.tolerance(1e-6) * abs(value) + 1e-3 * np.fmax.reduce(change)
        return bool((miss <= allowed + 1e-12).any(axis=0).all())

    def limit(self) -> Limit | None:
        """Steps shrink until other kinks are out of reach. If rounding tells first, they grow."""
        point, sides = self.point, self.inside()
        if not sides:
            return None
        path, last = point.path, point.last_rung - len(_WEIGHTS)
        best, scale, least = np.zeros_like(path), abs(path), np.full_like(path, np.inf)
        for rungs in range(_FIRST_RUNG, last), range(_FIRST_RUNG - 1, 0, -1):
            floor = np.maximum(scale, 1e-6 * scale.max(initial=0))
            is_done = least <= point.tolerance(_SETTLED) * floor
            for rung in rungs:
                if is_done.all():
                    break
                before, after = (self.extrapolated(sides, k, 1) for k in (rung, rung + 1))
                error = np.maximum(abs(after - before).max(axis=0), np.ptp(after, axis=0))
                mean = after.mean(axis=0)
                if not self.reaches_value(sides, rung + 1):
                    continue
                # Inside a tolerance the special path is taken again, and says nothing new.
                is_flat = np.isclose(after, path, 1e-13, 0).all(axis=0)
                is_done |= is_flat & (least < 0.01 * abs(best - path))
                is_better = ~is_done & (error < least)
                best, least = np.where(is_better, mean, best), np.where(is_better, error, least)
                size = np.fmax(abs(mean), abs(self.at(sides[0], rung).slopes))
                scale = np.where(is_better, np.fmax(abs(path), size), scale)
                floor = np.maximum(scale, 1e-6 * scale.max(initial=0))
                is_done |= least <= point.tolerance(_SETTLED) * floor
                is_done |= (least <= point.tolerance(_USABLE) * floor) & (error > 30 * least)
        scale = np.maximum(scale, 1e-6 * scale.max(initial=0))
        # A slow approach to the path's own derivative, as of abs(x) ** 1.5, is a limit too.
        is_slow = np.isfinite(point.centre.slopes) & (least < 1e-2 * np.maximum(scale, 1e-1))
        is_slow &= abs(best - path) <= 10 * least
        return Limit(best, least, scale) if ((least <= 1e-2 * scale) | is_slow).all() else None


def flat(parts: Sequence[Array]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *map(np.ravel, parts)])


def unflat(numbers: np.ndarray, like: Sequence[Array]) -> list[np.ndarray]:
    ends = np.cumsum([np.size(example) for example in like])
    return [part.reshape(np.shape(x)) for part, x in zip(np.split(numbers, ends), like)]
