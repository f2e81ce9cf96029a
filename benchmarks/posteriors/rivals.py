"""Runs NumPyro and Stan. A run gives its draws, its seconds and its divergences.

With `workers` threads for the chains the seconds are the wall's, and with None the processor's.
"""

import json
import os
import re
import resource
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import timing

CHAINS, WARMUP, DRAWS = 4, 1000, 1000


def by_entry(draws, leading):
    """A dict of arrays as one, with all the entries on the last axis."""
    return np.concatenate([np.reshape(x, (*x.shape[:leading], -1)) for x in draws.values()], -1)


def clock(workers):
    return time.perf_counter if workers else time.process_time


def numpyro_sampler(name, data, start, dense, folder, workers):
    """NumPyro's own kernel. Its MCMC class would compile again on every run, so it is not used."""
    jax = timing.fair_jax()
    import numpyro
    from numpyro.infer.hmc import hmc
    from numpyro.infer.util import initialize_model

    from benchmarks.posteriors import in_numpyro

    numpyro.enable_validation(False)
    info = initialize_model(
        jax.random.key(0),
        getattr(in_numpyro, name),
        init_strategy=numpyro.infer.init_to_value(values=start),
        model_kwargs=data,
    )
    initialise, transition = hmc(info.potential_fn, algo="NUTS")

    def step(state, _):
        state = transition(state)
        return state, (state.z, state.diverging)

    def chain(key):
        state = initialise(info.param_info, WARMUP, dense_mass=dense, rng_key=key)
        return jax.lax.scan(step, state, length=WARMUP + DRAWS)[1]

    compiled = jax.jit(chain).lower(jax.random.key(0)).compile()
    constrained = jax.jit(jax.vmap(info.postprocess_fn))
    pool = ThreadPoolExecutor(workers or 1)

    def run(seed):
        keys = list(jax.random.split(jax.random.key(seed), CHAINS))
        began = clock(workers)()
        paths = list(pool.map(lambda key: jax.block_until_ready(compiled(key)), keys))
        seconds = clock(workers)() - began
        draws = [by_entry(constrained(path), leading=1)[WARMUP:] for path, _ in paths]
        return np.array(draws), seconds, sum(diverged[WARMUP:].sum() for _, diverged in paths)

    return run


def stan_sampler(name, data, start, dense, folder, workers):
    """The program is built in `folder`, by the CmdStan that the variable CMDSTAN names."""
    program = folder.resolve() / name
    if not program.exists():
        source = Path(__file__).with_name(f"{name}.stan")
        program.with_suffix(".stan").write_text(source.read_text())
        subprocess.run(
            ["make", "-sC", os.environ["CMDSTAN"], "STANCFLAGS=--O1", program], check=True
        )

    def chain(seed, k):
        with tempfile.TemporaryDirectory() as scratch:
            for file, contents in {"data.json": data, "start.json": start}.items():
                Path(scratch, file).write_text(json.dumps(contents, default=np.ndarray.tolist))
            options = (
                f"id={k + 1} random seed={seed + 1} data file=data.json init=start.json "
                f"output refresh=0 sample num_warmup={WARMUP} num_samples={DRAWS} "
                f"algorithm=hmc metric={'dense_e' if dense else 'diag_e'}"
            )
            began = children_seconds()
            subprocess.run(
                [program, *options.split()], cwd=scratch, check=True, capture_output=True
            )
            spent = np.inf if workers else children_seconds() - began
            output = Path(scratch, "output.csv").read_text()
        header, *rows = [line for line in output.splitlines() if not line.startswith("#")]
        # Stan's own clock leaves out its start, but runs on while other processes have their turn.
        seconds = min(spent, float(re.search(r"(\S+) seconds \(Total\)", output)[1]))
        table = np.loadtxt(rows, delimiter=",")
        diverged = table[:, header.split(",").index("divergent__")]
        return table[:, header.count("__") :], seconds, diverged.sum(), threading.get_ident()

    def run(seed):
        with ThreadPoolExecutor(workers or 1) as pool:
            draws, seconds, divergences, threads = zip(
                *pool.map(chain, [seed] * CHAINS, range(CHAINS))
            )
        busy = Counter()
        for thread, own in zip(threads, seconds):
            busy[thread] += own
        return np.array(draws), max(busy.values()), sum(divergences)

    return run


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


SAMPLERS = {"NumPyro": numpyro_sampler, "Stan": stan_sampler}
