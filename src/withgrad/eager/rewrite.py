"""Rewrites a function so that its calls, reads and writes pass through hooks.

NumPy's protocols cannot see `plain[i] = tracked`, `np.array([t, t])` or `math.exp(t)`. The
rewritten function shares the original's globals and closure cells, and CPython runs it.
"""

from __future__ import annotations

import ast
import copy
import os
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

from withgrad.errors import PACKAGE_FOLDER, is_internal
from withgrad.source import HOOKS, NoSource, definition_of

HOOK_TABLE = SimpleNamespace()  # filled by `hooks.py`, since hooks rewrite functions in turn
_HOOK_CELL = CellType(HOOK_TABLE)
# The engine itself handles tracked values knowingly, and must see them as they are.
_ENGINE = tuple(
    PACKAGE_FOLDER + part
    for part in ("eager" + os.sep, "ops" + os.sep, "runtime" + os.sep, "trees.py")
)
_OPERATOR_NAMES = {
    ast.Add: "iadd",
    ast.Sub: "isub",
    ast.Mult: "imul",
    ast.Div: "itruediv",
    ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod",
    ast.Pow: "ipow",
    ast.MatMult: "imatmul",
    ast.BitAnd: "iand",
    ast.BitOr: "ior",
    ast.BitXor: "ixor",
    ast.LShift: "ilshift",
    ast.RShift: "irshift",
}


def in_place_name(op: ast.operator) -> str:
    """The name in the `operator` module of an augmented assignment's operator."""
    return _OPERATOR_NAMES[type(op)]


def _hook(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(args), [])


def _pattern(target: ast.expr) -> tuple[Any, ...]:
    """The nesting of an assignment's target; empty for a single name."""
    return tuple(map(_pattern, target.elts)) if isinstance(target, ast.Tuple | ast.List) else ()


class _Rewriter(ast.NodeTransformer):
    def __init__(self, is_users: bool) -> None:
        self.is_users = is_users  # withgrad's own code has no operator methods or tracked keys

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for new in result if isinstance(result, list) else [result]:
            ast.copy_location(new, node)
        return result

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _hook("lift", node) if isinstance(node.ctx, ast.Load) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return _hook("attribute", node.value, ast.Constant(node.attr))
        if self.is_users and isinstance(node.ctx, ast.Store):
            node.value = _hook("settable", node.value, ast.Constant(node.attr))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        is_named = isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str)
        if not is_named or (self.is_users and isinstance(node.ctx, ast.Store)):
            hook = "indexable" if isinstance(node.ctx, ast.Load) else "target"
            node.value = _hook(hook, node.value)
        return _hook("lift", node) if isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = node.func
        self.generic_visit(node)
        node.func = _hook("callee", function if isinstance(function, ast.Name) else node.func)
        return _hook("lift", node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if self.is_users or type(node.op) is ast.MatMult:
            return _hook(in_place_name(node.op)[1:], node.left, node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        negates = type(node.op) is ast.USub and not isinstance(node.operand, ast.Constant)
        return _hook("neg", node.operand) if negates and self.is_users else node

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        keys = [key for key in node.keys if key is not None]
        is_plain = len(keys) < len(node.keys) or all(type(key) is ast.Constant for key in keys)
        if is_plain or not self.is_users:
            return node
        pairs: list[ast.expr] = [ast.Tuple([*pair], ast.Load()) for pair in zip(keys, node.values)]
        return _hook("mapping", ast.List(pairs, ast.Load()))

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        self.visit_ListComp(node)
        pairs = ast.ListComp(ast.Tuple([node.key, node.value], ast.Load()), node.generators)
        return _hook("mapping", pairs) if self.is_users else node

    def visit_For(self, node: ast.For) -> ast.stmt:
        self.generic_visit(node)
        if self.is_users and (pattern := _pattern(node.target)):
            node.iter = _hook("each_unpackable", node.iter, ast.Constant(pattern))  # type: ignore[arg-type]
        else:
            node.iter = _hook("iterable", node.iter)
        return node

    def visit_ListComp(self, node: Any) -> Any:
        self.generic_visit(node)
        for loop in node.generators if self.is_users else ():
            if not loop.is_async and (pattern := _pattern(loop.target)):
                loop.iter = _hook("each_unpackable", loop.iter, ast.Constant(pattern))  # type: ignore[arg-type]
        return node

    visit_SetComp = visit_GeneratorExp = visit_ListComp

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if len(node.targets) == 1 and any(pattern := _pattern(node.targets[0])):
            node.value = _hook("unpackable", node.value, ast.Constant(pattern))  # type: ignore[arg-type]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        target, steps = node.target, []

        def once(name: str, value: ast.expr) -> ast.expr:
            steps.append(ast.Assign([ast.Name(HOOKS + name, ast.Store())], value))
            return ast.Name(HOOKS + name, ast.Load())

        if not isinstance(target, ast.Name):
            target.value = once("_owner", self.visit(target.value))
        if isinstance(target, ast.Subscript):
            indexer = ast.Attribute(ast.Name(HOOKS, ast.Load()), "index", ast.Load())
            index = ast.Subscript(indexer, self.visit(target.slice), ast.Load())
            target.slice = once("_index", index)
        current = copy.deepcopy(target)
        current.ctx = ast.Load()
        if isinstance(current, ast.Subscript):
            current.value = _hook("indexable", current.value)
        operator = ast.Constant(in_place_name(node.op))
        updated = _hook("update", operator, current, self.visit(node.value))
        return [*steps, ast.Assign([self.visit(target)], updated)]

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        steps: list[ast.stmt] = []
        for case in node.cases:
            for part in ast.walk(case.pattern):
                if isinstance(part, ast.MatchClass):
                    name, found = (
                        f"{HOOKS}_{node.lineno}_{len(steps)}",
                        _hook("class_in_pattern", part.cls),
                    )
                    steps.append(ast.Assign([ast.Name(name, ast.Store())], found))
                    part.cls = ast.Name(name, ast.Load())
        return [*steps, node]

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.guard = node.guard and self.visit(node.guard)
        holder = self.generic_visit(ast.Module(node.body, []))
        node.body = holder.body  # type: ignore[attr-defined]
        return node


def _constant_code(code: CodeType) -> CodeType:
    return next(c for c in code.co_consts if isinstance(c, CodeType))


def _rewritten_code(definition: Any, code: CodeType) -> CodeType:
    node = copy.deepcopy(definition)
    # Defaults, annotations and decorators were evaluated when the original was defined.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = "_withgrad_function", [], None
        node.type_params = []  # type: ignore[attr-defined]
    node = _Rewriter(not is_internal(code.co_filename)).visit(node)
    module = ast.parse(f"def scope({', '.join((HOOKS, *code.co_freevars))}): pass")
    module.body[0].body = [node if isinstance(node, ast.stmt) else ast.Expr(node)]  # type: ignore[attr-defined]
    compiled = compile(ast.fix_missing_locations(module), code.co_filename, "exec")
    inner = _constant_code(_constant_code(compiled))
    return inner.replace(co_name=code.co_name, co_qualname=code.co_qualname)


# By `id`, since hashing code is slow. Each entry keeps its original alive.
_rewritten: dict[int, tuple[CodeType, CodeType | None]] = {}
_MOST_REMEMBERED = 4096


def _code_for(function: FunctionType) -> CodeType | None:
    code = function.__code__
    entry = _rewritten.get(id(code))
    if entry is None:
        try:
            entry = (code, _rewritten_code(definition_of(function), code))
        except NoSource:
            entry = (code, None)
        if len(_rewritten) >= _MOST_REMEMBERED:
            _rewritten.clear()
        _rewritten[id(code)] = entry
    return entry[1]


def rewrite(function: FunctionType) -> FunctionType:
    """The rewritten function, or the same one if it already is, need not be or has no source."""
    names = function.__code__.co_freevars
    is_exempt = HOOKS in names or function.__code__.co_filename.startswith(_ENGINE)
    code = None if is_exempt else _code_for(function)
    if code is None:
        return function
    closure: tuple[CellType, ...] = (_HOOK_CELL,) * len(code.co_freevars)
    if names:
        cells = dict(zip(names, function.__closure__ or ()))
        closure = tuple([cells.get(name, _HOOK_CELL) for name in code.co_freevars])
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result
