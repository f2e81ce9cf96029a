"""Every way in which staging starts again.

Staging speculates: it first takes the quickest form of everything, and restages when the program
turns out to need a slower one. From the innermost out:

| What is staged again | Because | Signal |
|---|---|---|
| a loop's body | what it carries has widened, or changes type or place | `ChangesType`, `Rotates` |
| a recursive function | what it takes, gives or changes has widened | `Widened` |
| a loop, unrolled | something in it must be a constant | `NeedsKnownValue` |
| a branch or loop | a list from before it must move into buffers | `MustStore` |
| the function | the plan has been revised | `Restage` |
| the function | a derivative reached a rule that was not staged | `NeedsHigherOrder` |
| the function | it was refused, and the plan has a fallback left | `CompileError` |
| the function, after a call | a guard in the native code failed | `GuardFailed` |

The loops' own signals are caught in `control/iteration.py`, and the last by `jit`. A plan only ever
moves toward slower forms, of which there are finitely many, so restaging ends.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NoReturn, TypeVar

from withgrad.errors import CompileError
from withgrad.ir.functions import NeedsHigherOrder
from withgrad.staging.context import now

if TYPE_CHECKING:
    from withgrad.staging.containers.columns import Layout

T = TypeVar("T")
_MOST_REFUSED_ARMS = 8


class Restage(Exception):
    """The plan has changed, so staging starts again."""


class ChangesType(Exception):
    """The first iteration leaves a variable with another shape or dtype, as `total = 0` does."""


class Rotates(Exception):
    """The loop's arrays trade places, and are back where they were after `period` iterations."""

    def __init__(self, period: int) -> None:
        self.period = period


class Widened(Exception):
    """A call of a recursive function passes something that its staged body does not cover."""

    def __init__(self, function: object) -> None:
        self.function = function


class MustStore(Exception):
    """A list has to move into buffers, before the outermost region that is younger than it."""

    def __init__(self, items: object, move: Callable[[], object]) -> None:
        self.items, self.move = items, move


class Tactic(enum.Enum):
    """A slower way of staging, taken up only when a function needs it."""

    KEEP_IDENTITY = "containers from before a branch or loop are chosen between, and not merged"
    HOLD_ANYTHING = "lists in buffers hold unlike items, arrays of any shape, and other lists"
    UNROLL_RECORDS = "a loop that puts dicts or objects in a list is unrolled, so they can change"
    COPY_ROWS = "an array that is taken from such a list is a copy, so its row can be replaced"
    TABULATE_ANYTHING = "a dict takes keys at run time whatever its values are"
    SHOW_ENTRIES = "a sparse product is loops with no rule, so that a pattern can be read from it"
    EXACT_FLAVOURS = "a Python number and a NumPy one that meet each stay what they are"
    READ_IN_TURN = "`pairwise` and `cycle` read each item once, since the sequence changes"
    KEEP_ZEROS = "a sparse matrix made from an array keeps its zeros, which have derivatives"
    COPY_RESHAPED = "reshaping an array whose layout in NumPy is unknown gives a copy"
    REVERSE_TWICE = "`hvp` reverses a gradient, where a rule would make forward mode the slower"
    ASSUME_NO_ERROR = "an error in a loop or branch is refused when it occurs, if a `try` awaits it"
    FOLLOW_ACCESSORS = "the caller's `__getattr__` and descriptors are staged, not run beforehand"
    KEEP_ERRSTATE = "`np.errstate` is really entered, since the program looks at the settings"
    SEARCH_WITH_CARE = "a solver in a search's callback has derivatives, since its result is kept"
    DECLINE_SOLVERS = "`unless_it_solves` gives None, since its function has a solver in it"
    REFUSE_FLAGS = "an array that is written to later may not be made read-only"
    REFUSE_VIEWS = "a call that is made while compiling may not keep a view of its argument"


class Plan:
    """What staging has learnt about a function, which outlasts each attempt."""

    def __init__(self, may_call_again: bool, opens_sizes: bool) -> None:
        self.may_call_again = may_call_again  # no guard has failed yet
        self.opens_sizes = opens_sizes  # lengths that have varied between calls are not constants
        self.speculates = may_call_again  # a variable that an iteration may have set is set
        self.has_speculated = False
        self.guards_flavours = False  # a guard stands in for `EXACT_FLAVOURS`
        self.exact_numbers = False  # an int and a float that meet stay an int or a float
        self.packs_lists = True  # the caller's long lists of arrays are copied into one buffer
        self.copied_inputs: set[str] = set()  # strided arrays that are not read in place
        self.trusts_indices = False  # the library's own kernels index only within bounds, from 0
        self.extra_orders = 0  # of derivative rules, beyond one for each open `with gradient`
        # The user's custom functions and rules that the interpreter has to run, and why.
        self.opaque: dict[Hashable, CompileError] = {}
        self.recursive: set[ast.AST] = set()  # functions that are staged once, and not inlined
        self.refused_recursion: CompileError | None = None  # why they are inlined after all
        # The arms of `if` statements that refuse the calls that reach them, and the next to do so.
        self.refused_arms: dict[Hashable, CompileError] = {}
        self.arm_to_refuse: tuple[Hashable, CompileError] | None = None
        self.tactics: set[Tactic] = set()
        self.proposed: set[Tactic] = set()
        self.tables: set[ast.expr] = set()  # those whose dicts or sets get keys at run time
        # Loops around a solver are rolled however short they are, so that it is compiled once.
        self.solver_loops: set[ast.For] = set()
        self.rolls_solvers = True
        self.namespaces: set[str] = set()  # the caller's objects whose `__dict__` is used, by name
        self.arena_layouts: dict[Hashable, Layout] = {}  # these two belong to `inner_lists`
        self.joined_arenas: dict[Hashable, Hashable] = {}

    def uses(self, tactic: Tactic) -> bool:
        return tactic in self.tactics

    def propose(self, tactic: Tactic) -> None:
        """Call before a refusal that a tactic might avoid."""
        if not self.uses(tactic):
            self.proposed.add(tactic)

    def require(self, tactic: Tactic) -> None:
        """Call where the program would be wrong without a tactic."""
        if not self.uses(tactic):
            self.tactics.add(tactic)
            self.revise()

    def revise(self) -> NoReturn:
        """Call after a change to the plan."""
        raise Restage

    def after_refusal(self, refusal: CompileError) -> Plan | None:
        """The plan to try next, once the attempt in progress has been refused."""
        arm = self.arm_to_refuse if len(self.refused_arms) < _MOST_REFUSED_ARMS else None
        if self.proposed:
            self.tactics, self.proposed = self.tactics | self.proposed, set()
        elif self.solver_loops:
            self.solver_loops, self.rolls_solvers = set(), False
        elif now.inputs.packed:
            self.packs_lists = False
        elif now.inputs.used_flexibility:
            return Plan(self.may_call_again, opens_sizes=False)
        elif self.recursive:
            self.recursive, self.refused_recursion = set(), refusal
        elif arm and arm[1] is refusal and not self.refused_recursion:
            self.arm_to_refuse = None
            self.refused_arms[arm[0]] = refusal
        else:
            return None
        return self


def until_it_compiles(plan: Plan, attempt: Callable[[], T]) -> T:
    """Makes attempts, each in a context of its own, until one succeeds or no plan is left."""
    while True:
        with now.fresh(plan):
            try:
                return attempt()
            except Restage:
                pass
            except NeedsHigherOrder:
                plan.extra_orders += 1
            except CompileError as refusal:
                fallback = plan.after_refusal(refusal)
                if fallback is None:
                    raise plan.refused_recursion or refusal from None
                plan = fallback


def with_room_to_grow(attempt: Callable[[], T]) -> T:
    """Stages a branch or loop, moving lists into buffers first where it turns out to need that."""
    moves: list[Callable[[], object]] = []
    while True:
        try:
            while moves:
                moves[-1]()
                moves.pop()
            return attempt()
        except MustStore as needed:
            if now.heap.regions_since(needed.items):
                raise
            moves.append(needed.move)
