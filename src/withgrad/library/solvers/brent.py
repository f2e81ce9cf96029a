"""Brent's method for a root in a bracket."""

from __future__ import annotations

from collections.abc import Callable


def require_bracket(first: float, second: float) -> None:
    if (first > 0 and second > 0) or (first < 0 and second < 0):
        raise ValueError("f(a) and f(b) must have different signs")


def brent(
    f: Callable[[float], float],
    a: float,
    b: float,
    xtol: float,
    rtol: float,
    most_steps: int,
    is_hyperbolic: bool = False,
) -> tuple[float, int, bool]:
    """The root between `a` and `b`, the steps taken, and whether it was found."""
    last = best = other = a  # the root lies between `best` and `other`
    f_last = f_other = step = step_before = b - a
    for count in range(most_steps + 2):
        f_best = f(best)  # the only call, so that it is compiled once
        if count == 0:
            best, f_last, f_other = b, f_best, f_best
            continue
        if count == 1:
            require_bracket(f_last, f_best)
            if f_last == 0:
                return last, 0, True
        if count > most_steps:
            break
        if (f_last < 0) != (f_best < 0):
            other, f_other = last, f_last
            step = step_before = best - last
        if abs(f_other) < abs(f_best):
            last, best, other = best, other, best
            f_last, f_best, f_other = f_best, f_other, f_best
        least, half = (xtol + rtol * abs(best)) / 2, (other - best) / 2
        if f_best == 0 or abs(half) < least:
            return best, count, True
        guess = half
        is_promising = abs(step_before) > least and abs(f_best) < abs(f_last)
        if is_promising:
            chord = (f_last - f_best) / (last - best)
            guess = -f_best / chord
            if last != other:  # through all three points, on a hyperbola or with x a parabola in f
                far = (f_other - f_best) / (other - best)
                if is_hyperbolic:
                    guess = -f_best * (f_other - f_last) / (f_other * chord - f_last * far)
                else:
                    guess = -f_best * (f_other * far - f_last * chord)
                    guess /= far * chord * (f_other - f_last)
            is_promising = 2 * abs(guess) < min(abs(step_before), 3 * abs(half) - least)
        step_before, step = (step, guess) if is_promising else (half, half)
        last, f_last = best, f_best
        best = best + (step if abs(step) > least else least if half > 0 else -least)
    return best, most_steps, False
