"""A loss summed over partitions of the data that stay on Dask's workers."""

from __future__ import annotations

import asyncio
from concurrent.futures import wait
from typing import TYPE_CHECKING, Any

import numpy as np

from withgrad import value_of
from withgrad.extras import import_extra
from withgrad.fit.model import Function, Model, as_arguments
from withgrad.fit.parameters import Layout, Parameters, Tree
from withgrad.fit.shipping import packed, unpacked
from withgrad.trees import leaves

if TYPE_CHECKING:
    from distributed import Client, Future

_PATIENCE = 1.0  # seconds without an answer before looking for a lost worker


class PartitionedLoss:
    """The sum of `loss(p, *partition, *args)` over partitions, plus `penalty(p)` once.

    Each of `data` gives the loss one argument. It is a Dask array (cut between rows), a Dask
    data frame, or a list with a delayed value, future or plain value for each partition.
    """

    def __init__(
        self,
        loss: Function,
        *data: Any,
        penalty: Function | None = None,
        client: Client | None = None,
    ) -> None:
        distributed = import_extra("distributed", "dask")
        self.loss, self.penalty = loss, penalty
        self.client = client or distributed.get_client()
        columns = [_pieces(column) for column in data]
        counts = [len(column) for column in columns]
        if len(set(counts)) != 1 or not counts[0]:
            raise ValueError(f"the data need equal, positive numbers of partitions, not {counts}")
        if len({tuple(cuts) for column in data if (cuts := _known_cuts(column))}) > 1:
            raise ValueError("the arrays are cut at different rows: rechunk them alike")
        # One task for each partition keeps its arguments together. The scheduler keeps the
        # recipe, and follows it again if the worker that holds the result is lost.
        together = import_extra("dask", "dask").delayed(_together, pure=False)
        self.partitions = self.client.compute([together(*pieces) for pieces in zip(*columns)])
        self._addresses: list[str] = []

    def __call__(self, p: Tree, *args: object) -> float:
        return self.value_and_grad(p, *args)[0]

    def value_and_grad(self, p: Tree, *args: object) -> tuple[float, Tree]:
        if any(value_of(leaf) is not leaf for leaf in leaves((p, args))):
            raise TypeError(
                "a PartitionedLoss cannot be differentiated as part of another function: "
                "pass it to wg.minimize as it is, with any other terms as its penalty"
            )
        parameters = Parameters(p)
        model = PartitionedModel(self, parameters.layout, args)
        value, slopes = model.value_and_gradient(parameters.values)
        return value, parameters.layout.tree(slopes)

    def on_partitions(self, task: Function, *arguments: object) -> list[Any]:
        """`task(partition, *arguments)` for each partition, run on the worker that holds it."""
        while True:
            addresses = self._addresses = self._addresses or self._located()
            # Pinned, or an idle worker would take over a task and fetch its data.
            futures = [
                self.client.submit(task, partition, *arguments, workers=[address], pure=False)
                for partition, address in zip(self.partitions, addresses)
            ]
            # A pinned task would wait for ever for a lost worker, so keep looking up.
            loop = self.client.loop.asyncio_loop  # type: ignore[union-attr]
            answers = asyncio.run_coroutine_threadsafe(self._gathered(futures), loop)
            while not wait([answers], _PATIENCE).done:
                if not set(addresses) <= set(self.client.nthreads()):
                    break
            else:
                return answers.result()
            self.client.cancel(futures)
            self._addresses = []

    async def _gathered(self, futures: list[Future]) -> list[Any]:
        return list(await self.client.gather(futures, asynchronous=True))

    def _located(self) -> list[str]:
        while True:
            import_extra("distributed", "dask").wait(self.partitions)
            for partition in self.partitions:
                if partition.status == "error":
                    partition.result()  # raises what went wrong in making it
            holders = self.client.who_has(self.partitions)
            found = [holders.get(partition.key) for partition in self.partitions]
            if all(found):  # otherwise a worker has only just gone
                return [min(workers) for workers in found]


def _together(*pieces: object) -> tuple[object, ...]:
    return pieces


def _known_cuts(column: Any) -> tuple[int, ...]:
    rows = column.chunks[0] if hasattr(column, "chunks") else ()
    return () if np.isnan(rows).any() else rows


def _pieces(column: Any) -> list[Any]:
    if isinstance(column, list | tuple):
        return list(column)
    if not hasattr(column, "to_delayed"):
        raise TypeError(
            "the data must be Dask arrays, Dask data frames or lists of partitions, "
            f"not {type(column).__name__}"
        )
    if hasattr(column, "rechunk"):
        return list(column.rechunk(dict.fromkeys(range(1, column.ndim), -1)).to_delayed().ravel())
    return list(column.to_delayed())


def _on_worker(
    partition: tuple[object, ...], packed_model: bytes, method: str, *vectors: np.ndarray
) -> tuple[Any, str, np.ndarray]:
    loss, layout, args, refusal = unpacked(packed_model)
    model = Model(loss, layout, (*partition, *args), quiet=True)
    model.refusal = refusal
    try:
        return getattr(model, method)(*vectors), model.refusal, model.missing.latest
    except Exception as error:  # returned, or Dask would log each trial step out of the domain
        return error, model.refusal, model.missing.latest


class PartitionedModel(Model):
    def __init__(self, loss: PartitionedLoss, layout: Layout, args: object) -> None:
        super().__init__(loss.penalty or loss.loss, layout, ())
        self.source, self.args = loss, as_arguments(args)
        self.pack()

    def pack(self) -> None:
        self.packed_model = packed((self.source.loss, self.bound.layout, self.args, self.refusal))

    def terms(self, method: str, *vectors: np.ndarray) -> list[Any]:
        """Each partition's answer, always in the same order, so that their sum is repeatable."""
        answers = self.source.on_partitions(_on_worker, self.packed_model, method, *vectors)
        for answer, refusal, _ in answers:
            if refusal and not self.refusal:
                self.note_refusal(refusal)
                self.pack()
            if isinstance(answer, Exception):
                raise answer
        self.missing.latest = np.sum([counts for *_, counts in answers], axis=0)
        return [answer for answer, *_ in answers]

    def departs_from_python(self, x: np.ndarray) -> bool:
        return self.refusal != "" and any(self.terms("departs_from_python", x))

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        penalty = [super().value_and_gradient(x)] if self.source.penalty else []
        terms = self.terms("value_and_gradient", x) + penalty
        values, slopes = zip(*terms)
        self.term_count = 1  # whatever the penalty's own
        return sum(values), np.sum(slopes, axis=0)

    def hessian_times(self, x: np.ndarray, v: np.ndarray) -> np.ndarray:
        total = np.sum(self.terms("hessian_times", x, v), axis=0)
        return total + super().hessian_times(x, v) if self.source.penalty else total

    def hessian(self, x: np.ndarray) -> np.ndarray:
        total = np.sum(self.terms("hessian", x), axis=0)
        if self.source.penalty:
            for row, direction in zip(total, np.eye(len(x))):
                row += super().hessian_times(x, direction)
        return total
