"""Finds the syntax tree of a function, and checks it against the code that is really running."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from withgrad.errors import is_internal, is_library

HOOKS = "_withgrad_hooks"  # the one free variable that rewritten code adds
Definition = ast.FunctionDef | ast.Lambda


class NoSource(Exception):
    """Why a function's source cannot be read."""


def is_opaque(function: FunctionType) -> bool:
    """Whether a function belongs to a library whose insides withgrad does not follow."""
    return is_library(function.__globals__, function.__code__.co_filename)


class _MangleNames(ast.NodeTransformer):
    """Spells `self.__x` as Python does inside a class, so that a method can stand alone."""

    owner = ""

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer, self.owner = self.owner, node.name.lstrip("_")
        self.generic_visit(node)
        self.owner = outer
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self.owner and node.attr.startswith("__") and not node.attr.endswith("__"):
            node.attr = f"_{self.owner}{node.attr}"
        return self.generic_visit(node)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)


def _first_line(node: Definition) -> int:
    return min([node.lineno, *(d.lineno for d in getattr(node, "decorator_list", ()))])


class _File:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.tree = ast.parse(text, name)
        if ".__" in text and not is_internal(name):
            _MangleNames().visit(self.tree)

    def definitions_at(self, line: int) -> list[Definition]:
        return [
            node
            for statement in self.tree.body
            if line <= (statement.end_lineno or line)
            and (statement.lineno <= line or hasattr(statement, "decorator_list"))
            and _first_line(statement) <= line  # type: ignore[arg-type]
            for node in ast.walk(statement)
            if isinstance(node, Definition) and _first_line(node) == line
        ]

    @functools.cached_property
    def code(self) -> list[CodeType]:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return list(_nested_code(compile(self.text, self.name, "exec", flags, dont_inherit=True)))


_parse = functools.lru_cache(maxsize=128)(_File)


def _meaning(code: CodeType) -> list[Any]:
    """A function's names, constants and operators, which every way of compiling it agrees on."""
    return [
        _meaning(step.argval) if isinstance(step.argval, CodeType) else repr(step.argval)
        for step in dis.get_instructions(code)
        if step.opname.startswith(("LOAD_", "STORE_", "BINARY_", "COMPARE_", "RETURN_", "UNARY_"))
        and step.opname != "LOAD_CLOSURE"
    ]


def _is_current(file: _File, code: CodeType) -> bool:
    if HOOKS in code.co_freevars:
        return True  # it was made by code that `eager` rewrote from this very tree
    if is_internal(file.name) or any(
        "@pytest_ar" in c.co_names for c in (code, *_nested_code(code))
    ):
        return True  # pytest compiles its own version of a function that asserts
    candidates = [c for c in file.code if c.co_firstlineno == code.co_firstlineno]
    return code in candidates or any(_meaning(c) == _meaning(code) for c in candidates)


def _encloses(node: ast.Lambda, code: CodeType) -> bool:
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return all(
        start <= (line, column) and (end_line, end_column) <= end  # type: ignore[operator]
        for line, end_line, column, end_column in code.co_positions()
        if column is not None and (column, end_column) != (0, 0)
    )


def definition_of(function: FunctionType) -> Definition:
    """The `def` or `lambda` that made a function. The tree is shared: do not change it."""
    code = function.__code__
    filename = code.co_filename
    if filename.startswith("<frozen"):
        filename = function.__globals__.get("__file__", filename)
    linecache.lazycache(filename, function.__globals__)
    return _definition(code, filename)


@functools.lru_cache(maxsize=4096)
def _definition(code: CodeType, filename: str) -> Definition:
    for _ in range(2):
        text = "".join(linecache.getlines(filename))
        if not text:
            raise NoSource("Python keeps none in exec, %%time or the REPL before 3.13")
        try:
            file = _parse(filename, text)
        except SyntaxError:
            pass
        else:
            found = [
                node
                for node in file.definitions_at(code.co_firstlineno)
                if getattr(node, "name", "<lambda>") == code.co_name
                and (isinstance(node, ast.FunctionDef) or _encloses(node, code))
            ]
            if found and _is_current(file, code):
                return found[-1]
        linecache.checkcache(filename)  # the module may have been edited and reloaded
    raise NoSource("it is generated, or its file has changed since it was imported")
