"""The training loop: batches, shuffling, validation and stopping. It is compiled whole."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from withgrad.learn.plan import Plan
from withgrad.learn.wiring import Array, Params, Tree

RUNNING, OUT_OF_PATIENCE, DIVERGED = 0, 1, 2


class Job(NamedTuple):
    """What stays the same throughout a run."""

    plan: Plan
    X: Array
    Y: Array
    validation: tuple[Array, Array] | None
    batch_size: int | None
    shuffle: bool
    patience: float | None
    tolerance: float
    earlier_updates: float


class Progress(NamedTuple):
    """What changes. It is replaced whole, so that an interrupt never finds it half updated."""

    params: Params
    state: Tree
    best_params: Params | None
    counts: Array  # updates done, status, best epoch, last epoch that gained
    levels: Array  # the loss of this epoch so far, the best loss, the loss that means divergence


def batches_per_epoch(job: Job) -> int:
    return 1 if job.batch_size is None else (len(job.X) + job.batch_size - 1) // job.batch_size


def _batch(job: Job, order: Array, number: int) -> tuple[Array, Array]:
    if job.batch_size is None:
        return (job.X[order], job.Y[order]) if job.shuffle else (job.X, job.Y)
    start = number * job.batch_size
    size = 1 if job.batch_size == 1 else min(job.batch_size, len(job.X) - start)
    X, Y = np.empty((job.X.shape[1], size)), np.empty((job.Y.shape[1], size))  # as parts read them
    for i in range(size):
        X[:, i], Y[:, i] = job.X[order[start + i]], job.Y[order[start + i]]
    return X.T, Y.T


def advance(
    job: Job,
    progress: Progress,
    until: Array,
    order: Array,
    history: Array,
    rng: np.random.Generator,
    *,
    by_rows: bool,
) -> Progress:
    """Carries on to update number `until[0]`, putting the losses of its epochs in `history`."""
    plan, per_epoch = job.plan, batches_per_epoch(job)
    params, state, best_params = progress.params, progress.state, progress.best_params
    done, status, best_epoch, gain_epoch = progress.counts
    so_far, best, ceiling = progress.levels
    first_epoch = done // per_epoch
    while done < until[0] and status == RUNNING:
        epoch, number = done // per_epoch, done % per_epoch
        if job.shuffle and number == 0:
            rng.shuffle(order)
        X, Y = _batch(job, order, number)
        count = job.earlier_updates + done + 1
        params, state, loss = plan.update(params, state, count, X, Y, rng, by_rows)
        if done == 0:
            ceiling = 1e12 * (abs(loss) + np.sum(job.Y * job.Y) + 1)
        done, so_far = done + 1, so_far + loss
        if not abs(loss) < ceiling:
            status = np.int64(DIVERGED)
        elif number == per_epoch - 1:
            history[0, epoch - first_epoch] = watched = so_far
            so_far = np.float64(0)
            if job.validation is not None:
                watched = plan.loss(params, *job.validation, by_rows)
                history[1, epoch - first_epoch] = watched
            if watched < best - job.tolerance:
                gain_epoch = epoch
            if watched < best:
                best, best_epoch = np.float64(watched), epoch
                if job.patience is not None and job.validation is not None:
                    best_params = params
            if job.patience is not None and epoch - gain_epoch >= job.patience:
                status = np.int64(OUT_OF_PATIENCE)
    counts = np.array([done, status, best_epoch, gain_epoch])
    return Progress(params, state, best_params, counts, np.array([so_far, best, ceiling]))
