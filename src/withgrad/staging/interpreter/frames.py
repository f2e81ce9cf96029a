"""Functions and their running calls, as the interpreter sees them."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, GeneratorType
from typing import Any

from withgrad.errors import CompiledRefusal, CompileError, Refusal, is_internal
from withgrad.ir.nodes import Value
from withgrad.library import signatures
from withgrad.library.signatures import Args, Kwargs
from withgrad.source import NoSource, definition_of, is_opaque
from withgrad.staging.context import Raised, now
from withgrad.staging.heap import Variable
from withgrad.staging.interpreter.syntax import Outline, outline_of
from withgrad.staging.values import UNBOUND, UNUSED, Dynamic, Staged

_LEAVE_IT_OUT = "leave that argument out, or make the call outside the compiled function"


class Closure:
    """A function. `real` is the outermost function around it that exists outside the compiler."""

    stands_for = FunctionType

    def __init__(
        self,
        outline: Outline,
        real: FunctionType,
        parent: Frame | None,
        defaults: Sequence[Staged] = (),
        keywords: Kwargs | None = None,
    ) -> None:
        self.outline, self.real, self.parent = outline, real, parent
        self.defaults, self.keywords = defaults, keywords or {}
        self.__name__ = outline.name
        self.birth = now.heap.time
        self.attributes: dict[str, Variable] = {}

    def attribute(self, name: str) -> Variable:
        if name not in self.attributes:
            initial = self.__name__ if name in ("__name__", "__qualname__") else UNBOUND
            self.attributes[name] = Variable(initial, self.birth)
        return self.attributes[name]

    @classmethod
    def of(cls, function: FunctionType) -> Closure:
        try:
            return cls(outline_of(definition_of(function)), function, None)
        except NoSource as reason:
            raise CompileError(
                f"the source of {function.__qualname__} cannot be read: {reason}",
                "define it in a file or a notebook cell and import it afresh, "
                "or use wg.grad without wg.jit",
            ) from None

    def __call__(self, *args: Staged, **kwargs: Staged) -> Any:
        raise CompileError(
            "a function made in compiled code is passed to one that cannot be compiled",
            "call it in a loop instead",
        )

    def bind(self, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> list[Any]:
        if len(args) == self.outline.positional_count and not kwargs:
            return list(args)
        defaults, keywords = (
            (self.defaults, self.keywords) if self.parent else now.inputs.defaults_of(self.real)
        )
        binder = FunctionType(self.outline.binder, {}, None, tuple(defaults or ()))
        binder.__kwdefaults__ = keywords
        try:
            values: list[Any] = binder(*args, **kwargs)
        except TypeError as error:
            if not is_internal(self.real.__code__.co_filename):
                raise Raised(error) from None
            return self.bind(*self._translated(args, kwargs, error))
        if self.outline.node.args.kwarg:
            now.heap.born(values[-1])
        return values

    def _translated(self, args: Args, kwargs: Kwargs, error: TypeError) -> tuple[Args, Kwargs]:
        """A call that does not fit a stand-in, read by the signature of the real function."""
        try:
            call = None if self.parent else signatures.translated(self.real, args, kwargs)
        except Refusal as refusal:
            raise CompiledRefusal(refusal.reason, refusal.way_out) from None
        except TypeError as refusal:
            raise CompileError(str(refusal), _LEAVE_IT_OUT) from None
        if call is None:
            reason = f"withgrad does not support this form of the call: {error}"
            raise CompileError(reason, _LEAVE_IT_OUT) from None
        return call


class Bound:
    """A method with its instance."""

    def __init__(self, function: Staged, owner: Staged) -> None:
        self.function, self.owner = function, owner

    __call__ = Closure.__call__


class Frame:
    def __init__(self, closure: Closure, arguments: list[Any]) -> None:
        self.closure, self.outline = closure, closure.outline
        self.file = closure.real.__code__.co_filename
        self.internal = is_internal(self.file)
        self.is_librarys = is_opaque(closure.real)
        self.variables = {name: Variable() for name in self.outline.locals}
        for name, value in zip(self.outline.parameters, arguments):
            self.variables[name].value = value
        self.depth = len(now.heap.regions)
        # How control is leaving the current statement. Each may be known only at run time.
        self.halted, self.broke, self.returned = Variable(False), Variable(False), Variable(False)
        self.result = Variable(UNUSED)
        self.emit: Callable[[Staged], Value] | None = None  # what a generator does with each item
        self.caught: list[Staged] = []

    @functools.cached_property
    def names(self) -> dict[object, str]:
        return {variable: name for name, variable in self.variables.items()}

    @property
    def is_pythons(self) -> bool:
        """Whether its numbers are of the very types that they have in plain Python."""
        return not self.internal or self.closure.real.__module__.startswith("withgrad.staging")

    @property
    def is_stand_in(self) -> bool:
        return self.closure.real.__module__.startswith(("withgrad.library", "withgrad.staging"))

    def variable(self, name: str) -> Variable:
        frame: Frame | None = self
        while frame is not None and name not in frame.outline.globals:
            if name in frame.variables:
                return frame.variables[name]
            frame = frame.closure.parent
        real = self.closure.real
        if frame is None and name in real.__code__.co_freevars:
            return now.inputs.cell(real, real.__code__.co_freevars.index(name))
        found: Variable = now.inputs.global_variable(real, name, self.internal)
        if found.value is UNBOUND and name not in self.outline.globals:
            return Variable(getattr(builtins, name, UNBOUND))
        return found

    def visible_variables(self) -> Iterator[Variable]:
        yield from self.variables.values()
        if self.closure.parent is not None:
            yield from self.closure.parent.visible_variables()


class OneShot(Dynamic):
    """An iterator. Compiled code can run through one only once."""

    stands_for: type = type(iter(()))

    def __init__(self) -> None:
        self.used = Variable(False)

    def require_unused(self) -> None:
        if self.used.value is not False:
            raise CompileError("an iterator is used more than once", "make a list of it first")

    def use(self) -> None:
        self.require_unused()
        self.used.set(True)


class Generator(OneShot):
    stands_for = GeneratorType

    def __init__(self, closure: Closure, arguments: list[Any]) -> None:
        super().__init__()
        self.closure, self.arguments = closure, arguments


class Managing(Dynamic):
    """What a function under `contextlib.contextmanager` gives."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator
