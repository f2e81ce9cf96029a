"""`sample`."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np
from tqdm import tqdm

from withgrad.extend import thread_count
from withgrad.fit import blas, nuts
from withgrad.fit.chain import Chain
from withgrad.fit.coordinates import Coordinates
from withgrad.fit.diagnostics import stuck_chains
from withgrad.fit.model import Function, Model
from withgrad.fit.notices import progress_bar, warn
from withgrad.fit.parameters import Parameters, Tree
from withgrad.fit.partitioned import PartitionedLoss
from withgrad.fit.posterior import Posterior, Run
from withgrad.fit.warmup import Settings

_SECONDS_PER_REPORT = 0.1
_SECONDS_WORTH_SHARING = 0.0002
_NEGLIGIBLE_LOG_MASS = -15.0


def sample(
    log_density: Function,
    start: Tree,
    args: object = (),
    bounds: Tree = None,
    draws: int = 1000,
    warmup: int = 1000,
    chains: int = 4,
    rng: np.random.Generator | int | None = None,
    *,
    starts: Sequence[Tree] | None = None,
    target_accept: float = 0.8,
    max_depth: int = 10,
    correlations: bool = True,
    threads: int | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Draws from the density `exp(log_density(p, *args))` with the No-U-Turn sampler.

    The density is on the user's own scale and need not be normalised. `rng` is a NumPy generator
    or a seed. `starts` has a start for each chain, in place of random points about `start`. Raise
    `target_accept` if transitions diverge. Without `correlations`, the mass matrix stays diagonal.
    """
    if isinstance(log_density, PartitionedLoss):
        raise TypeError("a PartitionedLoss can be minimised, but not sampled")
    _check_count("draws", draws, 1)
    _check_count("warmup", warmup, 0)
    _check_count("chains", chains, 1)
    _check_count("threads", 1 if threads is None else threads, 1)
    if not 1 <= operator.index(max_depth) <= nuts.DEEPEST:
        raise ValueError(f"max_depth must be from 1 to {nuts.DEEPEST}, not {max_depth}")
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must be between 0 and 1, not {target_accept}")
    parameters = Coordinates(Parameters(start, bounds), sampling=True)
    if not len(parameters.values):
        raise ValueError("there is nothing to sample: every parameter is held fixed")
    if starts is not None and (
        not isinstance(starts, list | tuple | np.ndarray) or len(starts) != chains
    ):
        raise ValueError(f"starts must be a list of {chains} starts: one for each of the chains")
    _check_inside(parameters, parameters.values)
    points = [
        _own_start(parameters, own, k) for k, own in enumerate(() if starts is None else starts)
    ]

    model = Model(log_density, parameters.layout, args)
    settings = Settings(int(draws), int(warmup), target_accept, int(max_depth), correlations)
    # Drawn rather than spawned, so that the generator's state alone decides the result.
    *seeds, later_seed = np.random.default_rng(rng).integers(2**63, size=(chains + 1, 2))
    runs = [Chain(model, parameters, settings, np.random.default_rng(seed)) for seed in seeds]
    for k, chain in enumerate(runs):
        chain.start(*((points[k], f"starts[{k}]") if points else (None, "the start")))

    # Chains cannot run together in the interpreter, nor share a scratch array of the model's.
    if model.refusal or model.arrays_written(nuts.advance) > len(nuts.State._fields) + 2:
        threads = 1
    threads, remarks = min(threads or thread_count(), chains), []
    with (
        progress_bar(progress, desc="sample", total=chains * (warmup + draws)) as bar,
        blas.limited(max(thread_count() // chains, 1)),
        ThreadPoolExecutor(threads, "withgrad-chain") as pool,
        contextlib.suppress(KeyboardInterrupt),
    ):
        if not points and (settled := runs[0].warm_up.settled):
            _run(runs, settled, pool, threads, bar)
            remarks = _rescue(runs)
        _run(runs, warmup + draws, pool, threads, bar)

    kept = min(chain.kept for chain in runs)
    x, statistics = map(np.array, zip(*[chain.results(kept) for chain in runs]))
    if failure := max(chain.failure for chain in runs):
        remarks.append(f"Steps at which the model raised count as divergent ({failure}).")
    x, log_jacobians = parameters.to_entries(x)
    statistics[..., nuts.LOG_DENSITY] -= log_jacobians
    posterior = Posterior(parameters.entries, x, Run(settings, statistics, remarks, later_seed))
    if posterior.problems:
        warn(" ".join(posterior.problems))
    return posterior


def _check_inside(parameters: Coordinates, z: np.ndarray) -> None:
    on_bound = (z == parameters.low) | (z == parameters.high)
    parameters.refuse(on_bound, "the start must be strictly inside the bounds at {}")


def _own_start(parameters: Coordinates, start: Tree, k: int) -> np.ndarray:
    try:
        _check_inside(parameters, z := parameters.locate(start))
    except ValueError as error:
        raise ValueError(f"in starts[{k}], {error}") from None
    return z


def _rescue(chains: list[Chain]) -> list[str]:
    """Moves chains out of modes that hold next to nothing, but that they could never leave."""
    densities = np.array([chain.warm_up.densities for chain in chains])
    best, remarks = int(densities.mean(axis=1).argmax()), []
    for k, gap in stuck_chains(densities).items():
        if chains[k].warm_up.log_mass - chains[best].warm_up.log_mass < _NEGLIGIBLE_LOG_MASS:
            chains[k].join(chains[best])
            remarks.append(
                f"Chain {k} was stuck {gap:.3g} below chain {best} in log density, so warm-up "
                "moved it there."
            )
    advice = "There may be several modes, and a better one unseen: try other starts."
    return [*remarks, advice] if remarks else []


def _check_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, int | np.integer) or count < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {count!r}")


def _run(
    chains: list[Chain], until: int, pool: ThreadPoolExecutor, threads: int, bar: tqdm
) -> None:
    """Chains take turns on the threads, so all are about as far along if Ctrl-C stops them."""
    waiting, stop, worth_sharing = deque(chains), threading.Event(), threading.Event()

    def take_turns(first: bool) -> None:
        if not first:  # on short batches, threads would only wait for one another's GIL
            worth_sharing.wait(_SECONDS_PER_REPORT)
        while not stop.is_set():
            try:
                chain = waiting.popleft()
            except IndexError:
                break
            if chain.next_batch() * chain.seconds_each > _SECONDS_WORTH_SHARING:
                worth_sharing.set()
            chain.advance()
            if chain.done < until:
                waiting.append(chain)
        worth_sharing.set()

    try:
        running = {pool.submit(take_turns, k == 0) for k in range(threads)}
        while running:
            finished, running = wait(running, _SECONDS_PER_REPORT, FIRST_EXCEPTION)
            bar.update(sum(chain.done for chain in chains) - bar.n)
            for thread in finished:
                thread.result()
    finally:
        stop.set()
        worth_sharing.set()
