"""A program's source, with all that is needed to run it again in the same way."""

import contextlib
import itertools
import json
import linecache
import os
from typing import NamedTuple
from unittest import mock

import numpy as np

import withgrad as wg
from withgrad.backends.cpu.scheduling import chunks
from withgrad.backends.cpu.target import Target

REALS = ("x", "y", "A", "w", "s")
PARAMETERS = (*REALS, "z", "idx", "q", "cn", "cm")
RNG = np.random.default_rng()  # the programs' `rng`, which is reset before each run
_file_numbers = itertools.count()
# At special points, these stand in a program for smooth functions that meet no tie.
SPECIAL_PATHS = {
    "np.tanh(": "stable_tanh(",
    "np.arctan(": "one_less_sinc(",
    "> 0.137": "> 0.0",
    "np.sqrt(1.0 + ": "cosh_of_root(",
}
SPECIAL_HELPERS = """
def stable_tanh(x):
    e = np.exp(-2 * np.abs(x))
    return np.sign(x) * (1 - e) / (1 + e)

def one_less_sinc(x):
    return np.where(x == 0, 0.0, 1 - np.sin(x) / (x + (x == 0)))[()]

def cosh_of_root(x):
    return np.cosh(np.sin(np.sqrt(x)))
"""


class RoundingOtherwise:
    """NumPy, with functions that differ in their last bits, as any two maths libraries do."""

    def __init__(self, noise):
        self.factor = 1 + 4e-16 * noise

    def __getattr__(self, name):
        function = getattr(np, name)
        if name in ("sin", "cos", "tanh", "exp"):
            return lambda x, **options: function(x, **options) * self.factor
        return function


class Case(NamedTuple):
    source: str
    mode: str = "value"  # or grad, later, descent, hvp, jvp
    shapes: list = [(5, 3)]  # n and m for each call; those that change become run-time extents
    data: int = 0  # seeds the arguments
    dtype: str = "int64"  # of z
    constant: str = ""  # the real arguments that are not differentiated
    nonfinite: bool = False
    strided: bool = False
    lanes: int = 4  # the vector width to schedule for, whatever this processor has
    threads: bool = False  # share even small loops between threads
    checkpoints: bool = False  # checkpoint even short recurrences
    special: bool = False  # the reals are exactly 0, 1 or equal to one another

    def function(self, noise=0):
        name, text = f"<fuzz {next(_file_numbers)}>", self.source
        if self.special:
            for smooth, tied in SPECIAL_PATHS.items():
                text = text.replace(smooth, tied)
            text += SPECIAL_HELPERS
        linecache.cache[name] = (len(text), None, text.splitlines(True), name)
        numpy = RoundingOtherwise(noise) if noise else np
        namespace = {"np": numpy, "wg": wg, "rng": RNG, "__name__": "fuzzed"}
        exec(compile(text, name, "exec"), namespace)
        return namespace["f"]

    def arguments(self, call, noise=0):
        """Fresh arguments for a call. A `noise` above zero moves each real by a few roundings."""
        (n, m), rng = self.shapes[call], np.random.default_rng([self.data, call])
        reals = [np.array(rng.normal(size=shape)) for shape in (n, n, (n, m), m, ())]
        z = (rng.normal(size=n) * 40).astype(np.float32)
        z = z if self.dtype == "float32" else z.astype(np.int64).astype(self.dtype)
        rest = [z, rng.integers(-n, max(n, 1), n), int(rng.integers(7))]
        rest += [rng.uniform(0.5, 1.5, n), rng.uniform(0.5, 1.5, m)]
        for array in reals if self.special else ():
            choices = np.array([0.0, 0.0, 1.0, float(reals[4])])
            picks = rng.choice(choices, array.shape if rng.random() < 0.6 else ())
            array[...] = np.where(rng.random(array.shape) < rng.choice([0.5, 1, 1]), picks, array)
        for array in reals[:4]:
            if self.nonfinite and array.size and rng.random() < 0.5:
                array.flat[rng.integers(array.size)] = rng.choice([np.inf, -np.inf, np.nan])
            if noise:
                array *= 1 + 1e-14 * np.random.default_rng(noise).normal(size=array.shape)
        reals[4] = float(reals[4]) * (1 + 1e-14 * noise)
        if self.strided:
            reals[0], reals[2] = np.repeat(reals[0], 2)[::2], np.asfortranarray(reals[2])
        return [*reals, *rest]

    @contextlib.contextmanager
    def machine(self):
        work = 40 if self.threads else chunks.THREADED_WORK
        with (
            mock.patch.object(Target, "lanes", self.lanes),
            mock.patch.object(chunks, "THREADED_WORK", work),
            mock.patch.dict(os.environ, {"WITHGRAD_TAPE_BYTES": "8"} if self.checkpoints else {}),
        ):
            yield

    def simpler(self):
        """Cases with one setting made plainer."""
        for name, plain in self._field_defaults.items():
            if name not in ("shapes", "data") and getattr(self, name) != plain:
                yield self._replace(**{name: plain})
        if self.mode not in ("value", "grad"):
            yield self._replace(mode="grad")
        if len(self.shapes) > 1:
            yield from (self._replace(shapes=[shape]) for shape in self.shapes)
            yield self._replace(shapes=self.shapes[:-1])
        else:
            ((n, m),) = self.shapes
            yield from (self._replace(shapes=[(k, m)]) for k in (2, 5, 9, 33) if k < n)
            yield from (self._replace(shapes=[(n, k)]) for k in (2, 5) if k < m)

    def as_toml(self, title):
        """An entry for regressions.toml."""
        settings = [
            f"{name} = {json.dumps(getattr(self, name))}"
            for name, default in self._field_defaults.items()
            if getattr(self, name) != default
        ]
        return "\n".join([f"[{title}]", *settings, f'source = """\n{self.source}"""\n'])
