"""The whole interpreter."""

from __future__ import annotations

from withgrad.staging.boundary import callbacks, interpreted
from withgrad.staging.containers import items
from withgrad.staging.interpreter import calls
from withgrad.staging.interpreter.compound import CompoundStatements


class Interpreter(CompoundStatements):
    """Modules that come before these functions in the imports reach them as `now.interpreter`."""

    call = staticmethod(calls.call)
    get_item = staticmethod(items.get_item)
    iterable = staticmethod(items.iterable)
    compute = staticmethod(interpreted.compute)
    held_item = staticmethod(interpreted.item)
    publish_changes = staticmethod(callbacks.publish_changes)
