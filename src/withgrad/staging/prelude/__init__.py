"""Python's own functions, written in the Python that compiles. Only the interpreter runs these."""

from withgrad.staging.prelude.classes import (
    Members,
    Namespace,
    Table,
    repeated,
    table_of,
    transposed,
)
from withgrad.staging.prelude.functions import deep_copies, guarded_product, is_integer, member_with
from withgrad.staging.prelude.iterators import by_position, enumerate_lazily, first, zip_lazily
from withgrad.staging.prelude.sequences import (
    array_of_rows,
    array_of_unlike_rows,
    compare_sequences,
    contains,
    delete_slice,
    extend,
    insert,
    joined,
    look_up,
    set_slice,
)
from withgrad.staging.prelude.table import STAND_INS, StandIn, stays_unchanged

__all__ = [
    "Members",
    "Namespace",
    "STAND_INS",
    "StandIn",
    "Table",
    "array_of_rows",
    "array_of_unlike_rows",
    "by_position",
    "compare_sequences",
    "contains",
    "deep_copies",
    "delete_slice",
    "enumerate_lazily",
    "extend",
    "first",
    "guarded_product",
    "insert",
    "is_integer",
    "joined",
    "look_up",
    "member_with",
    "repeated",
    "set_slice",
    "stays_unchanged",
    "table_of",
    "transposed",
    "zip_lazily",
]
