"""Time the compiled value and gradient of each model, as written, against its JAX rewrite."""

import argparse
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import withgrad as wg
from benchmarks import catalogue
from benchmarks.timing import XLA_FLAGS, duration, fair_jax, hardware, jax_call, medians, table

SIZES = ["small", "large"]
TOLERANCE = 1e-7
DOCS = Path(__file__).parent.parent / "docs" / "benchmarks"
PAGE = """\
# Models against JAX

Time for one value and gradient. withgrad compiles each model's plain NumPy `loss`; JAX compiles
`jax_loss`, a rewrite of it for speed. A ratio above 1 means that withgrad is faster.

![Speed relative to JAX, by model and size](models.svg)

{tables}

## Method

`python -m benchmarks.models --write` made this page on {hardware}, with JAX {jax}.

Times are medians over alternating bursts, without compilation. The two gradients must agree to
{tolerance:g} of each leaf's largest entry. JAX runs in float64, with its inputs already on its
device, asynchronous dispatch off, and this flag, which speeds up its small loops:

    XLA_FLAGS={flags}
"""


@dataclass
class Timing:
    ours: float
    jax: float

    @property
    def ratio(self):
        return self.jax / self.ours


def check_agreement(result, expected):
    tree = fair_jax().tree

    def check(path, ours, theirs):
        scale = np.max(np.abs(theirs))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * scale, err_msg=str(path))

    tree.map_with_path(check, result, expected)


def measure(name, size):
    model = catalogue.load(name)
    p, data = model.inputs(size, 0)
    ours = partial(wg.jit(wg.value_and_grad(model.loss)), p, *data)
    theirs = jax_call(fair_jax().value_and_grad(model.jax_loss), p, *data)
    check_agreement(ours(), theirs())
    return Timing(*medians(ours, theirs))


def suite_table(names, sizes, timings):
    header, rows, means = ["Model"], [[name] for name in names], ["Geometric mean"]
    for size in sizes:
        header += [f"withgrad, {size}", f"JAX, {size}", "Ratio"]
        column = [timings[name, size] for name in names]
        for row, t in zip(rows, column):
            row += [duration(t.ours), duration(t.jax), f"{t.ratio:.2f}"] if t else ["failed"] * 3
        mean = f"{statistics.geometric_mean(t.ratio for t in column):.2f}" if all(column) else ""
        means += ["", "", mean]
    return table(header, [*rows, means])


def report(names, sizes, timings):
    sections = []
    for suite, members in catalogue.SUITES.items():
        if shown := [name for name in members if name in names]:
            sections.append(f"## benchmarks/{suite}\n\n{suite_table(shown, sizes, timings)}")
    return "\n\n".join(sections)


def draw(timings, path):
    import matplotlib
    from matplotlib.figure import Figure

    heights = [len(names) for names in catalogue.SUITES.values()]
    figure = Figure(figsize=(7, 1.2 + 0.36 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for axes, (suite, names) in zip(panels, catalogue.SUITES.items()):
        rows = np.arange(len(names))
        for size, offset in zip(SIZES, [-0.2, 0.2]):
            ratios = np.array([timings[name, size].ratio for name in names])
            bars = axes.barh(rows + offset, ratios - 1, height=0.4, left=1, label=size)
            axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=suite, yticks=rows, yticklabels=names, ylim=(len(names) - 0.4, -0.6))
        axes.use_sticky_edges = False
        axes.margins(x=0.1)
    panels[-1].set_xlabel("Times as fast as JAX")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    # Fixed ids and no date, so that the file changes only where the figures do.
    with matplotlib.rc_context({"svg.hashsalt": "models", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def write_docs(tables, timings):
    DOCS.mkdir(parents=True, exist_ok=True)
    page = PAGE.format(
        tables=tables, hardware=hardware(), jax=version("jax"), tolerance=TOLERANCE, flags=XLA_FLAGS
    )
    (DOCS / "models.md").write_text(page, encoding="utf-8")
    draw(timings, DOCS / "models.svg")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models to run; the default is all")
    parser.add_argument("--size", choices=SIZES, help="run only this size")
    parser.add_argument("--write", action="store_true", help="rewrite docs/benchmarks/models.*")
    options = parser.parse_args()
    if options.write and (options.names or options.size):
        parser.error("--write needs every model at both sizes")
    names, sizes = catalogue.chosen(parser, options.names), SIZES
    if options.size:
        sizes = [options.size]

    timings = {}
    for name in names:
        for size in sizes:
            try:
                timings[name, size] = measure(name, size)
                outcome = f"{timings[name, size].ratio:.2f}x"
            except Exception as error:  # one broken model should not hide the other figures
                timings[name, size] = None
                outcome = f"{type(error).__name__}: {error}"
            print(f"{name}, {size}: {outcome}", file=sys.stderr)

    tables = report(names, sizes, timings)
    print(tables)
    if not all(timings.values()):
        sys.exit("Some models failed; their errors are above.")
    if options.write:
        write_docs(tables, timings)


if __name__ == "__main__":
    main()
