"""What a function's syntax tree says about its names. Everything here is cached on the node."""

from __future__ import annotations

import ast
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NAMING = (ast.FunctionDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
_cached = functools.lru_cache(maxsize=8192)


def _own_nodes(statements: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope, without the insides of those nested in it."""
    pending = list(statements)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)
        elif not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += [n.target for n in ast.walk(node) if isinstance(n, ast.NamedExpr)]


def _bound_names(statements: Sequence[ast.AST]) -> list[str]:
    names = []
    for node in _own_nodes(statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, _NAMING) and node.name:
            names.append(node.name)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
    return names


def _reads(statements: Sequence[ast.AST]) -> Counter[str]:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    updated = [n.target for n in nodes if isinstance(n, ast.AugAssign)]
    loaded = [n for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)]
    return Counter(n.id for n in (*loaded, *updated) if isinstance(n, ast.Name))


class Outline:
    """One function definition."""

    def __init__(self, node: ast.FunctionDef | ast.Lambda) -> None:
        self.node = node
        self.name = getattr(node, "name", "<lambda>")
        body = node.body
        # Every path ends in a `return`, so that the result never depends on whether one was met.
        self.body = list(body) if isinstance(body, list) else []
        last, result = (body[-1], None) if isinstance(body, list) else (body, body)
        if not isinstance(last, ast.Return):
            self.body.append(ast.copy_location(ast.Return(result), last))
        own = list(_own_nodes(self.body))
        self.globals = {name for n in own if isinstance(n, ast.Global) for name in n.names}
        outer = self.globals | {
            name for n in own if isinstance(n, ast.Nonlocal) for name in n.names
        }
        args = node.args
        listed = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
        self.parameters = [arg.arg for arg in listed if arg is not None]
        self.locals = [
            name
            for name in dict.fromkeys(self.parameters + _bound_names(self.body))
            if name not in outer
        ]
        self.is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in own)
        self.has_cleanup = any(isinstance(n, ast.Try) for n in own)
        self.positional_count = (
            -1 if args.vararg or args.kwarg or args.kwonlyargs else len(self.parameters)
        )
        self._scopes = [n for n in own if isinstance(n, _SCOPES)]

    @functools.cached_property
    def captured(self) -> set[str]:
        """Names that a function or generator made here may read at some other time."""
        return set(
            _reads([n for n in self._scopes if not isinstance(n, ast.ListComp | ast.DictComp)])
        )

    @functools.cached_property
    def reads(self) -> Counter[str]:
        return _reads(self.body)

    @functools.cached_property
    def binder(self) -> CodeType:
        """Code with the same parameters that returns them, for CPython to match arguments."""
        args = self.node.args
        parts = [arg.arg for arg in args.posonlyargs] + ["/"] * bool(args.posonlyargs)
        parts += [arg.arg for arg in args.args]
        parts += ["*" + args.vararg.arg] if args.vararg else ["*"] * bool(args.kwonlyargs)
        parts += [arg.arg for arg in args.kwonlyargs] + (
            ["**" + args.kwarg.arg] if args.kwarg else []
        )
        source = f"lambda {', '.join(parts)}: [{', '.join(self.parameters)}]"
        code: CodeType = compile(source, "<arguments>", "eval").co_consts[0]
        return code.replace(co_qualname=self.name)


outline_of = _cached(Outline)


@_cached
def _uses(node: ast.AST) -> tuple[Counter[str], set[str]]:
    """What it reads and binds. An `if` adds up its parts, so a chain of `elif` is walked once."""
    if not isinstance(node, ast.If):
        return _reads([node]), set(_bound_names([node]))
    reads, bound = Counter[str](), set[str]()
    for part in ast.iter_child_nodes(node):
        reads.update(_uses(part)[0])
        bound |= _uses(part)[1]
    return reads, bound


def is_private(name: str, outline: Outline, statements: Sequence[ast.stmt]) -> bool:
    """Whether some statements set a variable that nothing outside them reads."""
    uses = list(map(_uses, statements))
    return (
        name not in outline.captured
        and any(name in bound for _, bound in uses)
        and sum(reads[name] for reads, _ in uses) == outline.reads[name]
    )


class LoopNames(NamedTuple):
    assigned: list[str]
    updated: list[str]
    set_first: list[str]
    holds_loops: bool
    sums: list[str]  # that the loop names only to add to them


@_cached
def loop_names(loop: ast.For | ast.While) -> LoopNames:
    nodes = list(_own_nodes(loop.body))
    updated = [
        n.target.id
        for n in nodes
        if isinstance(n, ast.AugAssign) and isinstance(n.target, ast.Name)
    ]
    assigned = list(Counter(_bound_names(loop.body)) - Counter(updated))
    set_first = _bound_names([loop.target]) if isinstance(loop, ast.For) else []
    read = set(_reads([loop.test])) if isinstance(loop, ast.While) else set()
    for statement in loop.body:
        if isinstance(statement, ast.For):
            read |= set(_reads([statement.iter]))
            set_first += [name for name in _bound_names([statement.target]) if name not in read]
        read |= set(_reads([statement]))
        if isinstance(statement, ast.Assign):
            set_first += [name for name in _bound_names(statement.targets) if name not in read]
    named = Counter(n.id for n in ast.walk(loop) if isinstance(n, ast.Name))
    added = Counter(
        n.target.id
        for n in nodes
        if isinstance(n, ast.AugAssign) and isinstance(n.op, ast.Add | ast.Sub)
        if isinstance(n.target, ast.Name)
    )
    sums = [name for name, count in added.items() if count == named[name]]
    holds_loops = any(isinstance(n, ast.For | ast.While) for n in nodes)
    return LoopNames(assigned, updated, set_first, holds_loops, sums)


def _may_break(node: ast.AST) -> bool:
    if isinstance(node, ast.For | ast.While):
        return any(map(_may_break, node.orelse))
    return isinstance(node, ast.Break) or any(map(_may_break, ast.iter_child_nodes(node)))


@_cached
def is_endless(loop: ast.While) -> bool:
    """Whether nothing but leaving the function ends a loop."""
    always = isinstance(loop.test, ast.Constant) and bool(loop.test.value)
    return always and not any(map(_may_break, loop.body))


def always_leaves(statements: list[ast.stmt]) -> bool:
    return bool(statements) and isinstance(statements[-1], ast.Return | ast.Break | ast.Continue)


@_cached
def as_generator(node: Comprehension) -> ast.FunctionDef:
    """A comprehension as a generator function, whose one parameter is its first iterable."""
    item = (
        ast.Tuple([node.key, node.value], ast.Load())
        if isinstance(node, ast.DictComp)
        else node.elt
    )
    body: list[ast.stmt] = [ast.Expr(ast.Yield(item))]
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = [ast.If(test, body, [])]
        source = ast.Name("_iterable", ast.Load()) if clause is node.generators[0] else clause.iter
        body = [ast.For(clause.target, source, body, [])]
    outer = [n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr)]
    function: Any = ast.parse("def comprehension(_iterable): pass").body[0]
    function.name, function.body = "<comprehension>", [ast.Nonlocal(outer), *body]
    return ast.fix_missing_locations(ast.copy_location(function, node))
