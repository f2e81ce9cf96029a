"""Timing that is fair to every contender, shared by the benchmarks."""

import contextlib
import os
import platform
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

# Lets XLA run a small loop as one kernel, which makes some of the models up to 9 times faster.
XLA_FLAGS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"


def fair_jax():
    """Import JAX set up for its best float64 times on a CPU. Call it before any other use."""
    if XLA_FLAGS not in os.environ.get("XLA_FLAGS", ""):
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {XLA_FLAGS}".strip()
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def jax_call(function, *args):
    """A call of the jitted function on arguments already on the device, waiting for its result."""
    jax = fair_jax()
    compiled, on_device = jax.jit(function), jax.device_put(args)

    def call():
        outputs = compiled(*on_device)
        jax.tree.leaves(outputs)[0].block_until_ready()  # one execution makes them all
        return outputs

    return call


@contextlib.contextmanager
def empty_cache():
    """Give withgrad, here and in child processes, a cache folder with nothing in it."""
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict(os.environ, WITHGRAD_CACHE_DIR=folder):
            yield


def timed(call):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def medians(*calls, bursts=7, burst_seconds=0.05):
    """Each call's median seconds. They take turns, so a change in machine load hits all alike."""
    samples = [[] for _ in calls]
    for call in calls:
        call()
    for _ in range(bursts):
        for call, times in zip(calls, samples):
            if len(calls) > 1:
                time.sleep(0.1)  # the last contender's worker threads spin for about this long
            times.append(_burst(call, burst_seconds))
    return [statistics.median(times) for times in samples]


def _burst(call, seconds):
    end = time.perf_counter() + seconds
    times = [timed(call)[0]]
    while time.perf_counter() < end:
        times.append(timed(call)[0])
    return statistics.median(times)


def duration(seconds):
    for unit, scale in [("µs", 1e-6), ("ms", 1e-3)]:
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:.0f} s"


def table(header, rows):
    """A Markdown table, padded so that it also reads well in a terminal."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for name, *cells in [header, rule, *rows]:
        padded = [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)


def hardware():
    name, cpuinfo = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            name = line.partition(":")[2].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {cores} cores"
