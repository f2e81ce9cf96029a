"""`explain`: how a compiled function runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from withgrad.backends.cpu.scheduling.products import needs_blas
from withgrad.errors import Location
from withgrad.ir.nodes import Block, Node, walk
from withgrad.ir.products import Product
from withgrad.runtime.variant import compile_variant


class Step(NamedTuple):
    """A loop, a matrix product or a call into the interpreter."""

    location: Location | None
    what: str
    how: str


class Buffer(NamedTuple):
    """`shape` has None for an extent that depends on the data. `copies` counts lanes or chunks."""

    location: Location | None
    role: str
    dtype: str
    shape: tuple[int | None, ...]
    copies: int

    @property
    def size(self) -> int:
        return math.prod(extent for extent in self.shape if extent is not None)


@dataclass
class Report:
    compile_seconds: float
    from_cache: bool
    steps: list[Step] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)

    @property
    def largest_buffer(self) -> int:
        """The elements in the largest array that the call makes, leaving out unknown extents."""
        return max((b.size for b in self.buffers if b.role != "argument"), default=0)

    def __str__(self) -> str:
        source = ", with machine code from the disk cache" if self.from_cache else ""
        lines = [f"Compiled in {self.compile_seconds:.2f} s{source}.", "", "Loops and calls:"]
        for location in sorted(
            {step.location for step in self.steps}, key=lambda at: at or Location("", 0)
        ):
            lines.append(f"  {location}  {location.text}" if location else "  (results)")
            ways = dict.fromkeys(f"{s.what}: {s.how}" for s in self.steps if s.location == location)
            lines += ["      " + way for way in ways]
        lines += ["  Any other loop was unrolled, or fused into one of these.", "", "Buffers:"]
        for b in self.buffers:
            shape = " x ".join("?" if extent is None else str(extent) for extent in b.shape)
            copies = f" ({b.copies} copies)" * (b.copies > 1)
            lines.append(f"  {b.role:<13}{b.dtype:<8}{shape + copies:<24}{b.location or ''}")
        return "\n".join(
            [*lines, f"  The largest made by the call has {self.largest_buffer} elements."]
        )

    __repr__ = __str__

    def survey(self, block: Block, lanes: int = 1, threaded: bool = False) -> None:
        for node in block:
            if node.op == "alloc" and node.args:
                self.buffers.append(_buffer(node, lanes))
            elif node.op == "gemm":
                self.steps.append(Step(node.location, "matrix product", _product(node)))
            elif node.op == "call":
                self.steps.append(Step(node.location, "call", "through the interpreter"))
            elif (
                node.op == "loop"
                and not node.attr.threaded
                and (node.attr.source or not _holds_loop(node))
            ):
                kind = "loop" if node.attr.source else "array operation"
                what = f"{kind} and its gradient" if node.attr.adjoint else kind
                self.steps.append(
                    Step(node.location, what, _schedule(node, lanes) + ", on threads" * threaded)
                )
            is_loop = node.op == "loop"
            inner = (
                (lanes * node.attr.lanes, threaded or node.attr.threaded)
                if is_loop
                else (lanes, threaded)
            )
            self.survey(node.body, *inner)
            self.survey(node.orelse, *inner)


def _holds_loop(loop: Node) -> bool:
    return loop.attr.lanes == 1 and any(node.op == "loop" for node in walk(loop.body))


def _buffer(node: Node, lanes: int) -> Buffer:
    shape = [None if type(extent) is Node else extent for extent in node.args]
    if node.attr.growable:
        shape[0] = None
    copies = shape.pop(0) or 1 if node.attr.role == "partial sums" else lanes
    return Buffer(node.location, node.attr.role, node.attr.dtype.name, tuple(shape), copies)


def _product(node: Node) -> str:
    product = Product.of(node.args)
    if product.has_vector:
        return "one SIMD matrix product for each batch of rows"
    return "BLAS" if needs_blas(product) else "SIMD kernel"


def _schedule(loop: Node, lanes: int) -> str:
    if loop.attr.lanes > 1:
        return f"SIMD, {loop.attr.lanes} iterations at a time"
    if lanes > 1:
        return "in each lane of the SIMD loop around it"
    if loop.attr.checkpointed:
        return "sequential, in checkpointed segments"
    if loop.attr.obstacle:
        remark = f"; {loop.attr.remark}" if loop.attr.remark else ""
        return f"sequential, because {loop.attr.obstacle}{remark}"
    if any(node.op == "loop" and node.attr.lanes > 1 for node in walk(loop.body)):
        return "independent iterations, with SIMD in the loops inside"
    return "independent iterations, one at a time, which is cheaper here"


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Compiles `f` for these arguments, without running it, and reports how it would run.

    >>> import numpy as np
    >>> "SIMD" in str(explain(lambda x: np.sum(np.exp(x)), np.zeros(1000)))
    True
    """
    variant = compile_variant(f, args, kwargs, {})
    if variant is None:
        raise TypeError("explain needs plain values, not ones that a `with gradient` block tracks")
    report = Report(variant.seconds, variant.program.from_cache)
    report.survey(variant.scheduled)
    return report
