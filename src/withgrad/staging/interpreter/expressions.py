"""One method for each kind of expression that compiles."""

from __future__ import annotations

import ast
from typing import Any

from withgrad.errors import CompileError, GuardFailed, Location
from withgrad.ir.nodes import Value
from withgrad.staging import prelude
from withgrad.staging.containers import items
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import NeedsKnownValue, Raised, now
from withgrad.staging.control import iteration
from withgrad.staging.control.branches import branch, distribute
from withgrad.staging.control.merging import may_be_unbound
from withgrad.staging.heap import Variable
from withgrad.staging.interpreter import attributes, calls, objects, operators
from withgrad.staging.interpreter.failures import failures_named
from withgrad.staging.interpreter.frames import Closure, Frame, Generator
from withgrad.staging.interpreter.known import adopt, natively
from withgrad.staging.interpreter.syntax import Comprehension, as_generator, outline_of
from withgrad.staging.numeric.layout import note_layout
from withgrad.staging.numeric.library_results import note_result
from withgrad.staging.values import UNBOUND, Array, Either, Staged, boolean, python_type

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.MatMult: "matmul",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.LShift: "lshift", ast.RShift: "rshift",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip
_MOST_ZIPPED = 32
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Expressions:
    frames: list[Frame]

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def locate(self, node: ast.stmt | ast.expr) -> None:
        """Errors name the innermost line of the user's own code."""
        if not self.frame.internal:
            now.builder.location = Location(self.frame.file, node.lineno, node.end_col_offset or 0)

    def visit(self, node: ast.AST) -> Any:
        method = getattr(self, "on_" + type(node).__name__, None)
        if method is None:
            raise CompileError(f"Python's `{type(node).__name__}` syntax cannot be compiled")
        return method(node)

    def all_of(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += iteration.unpack(self.visit(node.value))
            else:
                values.append(self.visit(node))
        return values

    def on_Constant(self, node: ast.Constant) -> Any:
        return adopt(node.value) if type(node.value) is complex else node.value

    def on_Name(self, node: ast.Name) -> Any:
        variable = self.frame.variable(node.id)
        if may_be_unbound(variable.value):
            if _speculates_on(variable):
                return objects.bound_value(variable.value, GuardFailed, node.id)
            variable.read_unbound = True
            error = UnboundLocalError if node.id in self.frame.variables else NameError
            return objects.bound_value(variable.value, error, f"name '{node.id}' is not defined")
        return adopt(now.heap.narrowed(variable.value), False)

    def on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.visit(node.value)
        self.frame.variable(node.target.id).set(value)
        return value

    def on_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        try:
            return now.heap.narrowed(attributes.get_attribute(owner, node.attr))
        except Raised as raised:
            if type(raised.exception) is AttributeError and self.frame.is_stand_in:
                if not any(handler.frame.internal for handler in now.handlers):
                    raise CompileError(
                        f"withgrad does not support a {python_type(owner).__name__} here",
                        "pass an array or a number, as np.asarray gives",
                    ) from None
            raise

    def on_Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.visit(node.value), self.visit(node.slice)
        result = items.get_item(owner, index)
        if type(owner) is Array and not self.frame.internal:
            note_layout(result, (owner, *(index if type(index) is tuple else (index,))))
        return result

    def on_Slice(self, node: ast.Slice) -> slice:
        return slice(*[part and self.visit(part) for part in (node.lower, node.upper, node.step)])

    def on_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.all_of(node.elts))

    def on_List(self, node: ast.List) -> Any:
        return now.heap.born(self.all_of(node.elts))

    def on_Set(self, node: ast.Set) -> Any:
        return self.new_keyed(node, now.heap.born(natively(set, self.all_of(node.elts))))

    def on_Dict(self, node: ast.Dict) -> Any:
        result = self.new_keyed(node, now.heap.born({}))
        for key, value in zip(node.keys, node.values):
            if key is None:
                objects.call(attributes.get_attribute(result, "update"), self.mapping(value))
            else:
                items.set_item(result, self.visit(key), self.visit(value))
        return result

    def mapping(self, node: ast.expr) -> dict[Any, Any]:
        """The operand of `**`."""
        entries = objects.as_plain_dict(self.visit(node))
        objects.refuse_foreign(entries)
        items.require_all_keys(entries)
        if not isinstance(entries, dict):
            raise NeedsKnownValue(
                "`**` needs a dict whose keys are known while compiling", "pass the dict itself"
            )
        return entries

    def new_keyed(self, node: ast.expr, made: Staged) -> Any:
        if node in now.plan.tables:
            return objects.call(prelude.table_of, made)
        now.heap.origins[id(made)] = node
        return made

    def on_BinOp(self, node: ast.BinOp) -> Any:
        return operators.operate(
            OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right)
        )

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        return (
            operators.negate(operand)
            if isinstance(node.op, ast.Not)
            else operators.operate(OPERATORS[type(node.op)], operand)
        )

    def on_BoolOp(self, node: ast.BoolOp, start: int = 0) -> Any:
        value = self.visit(node.values[start])
        if start == len(node.values) - 1:
            return value
        arms = (lambda: self.on_BoolOp(node, start + 1), lambda: value)
        return branch(
            operators.truth(value), *(arms if isinstance(node.op, ast.And) else arms[::-1])
        )

    def condition(self, node: ast.expr, start: int = 0) -> Value:
        """The truth of an expression. Only truths are merged, not the operands of `and`."""
        if not isinstance(node, ast.BoolOp):
            return operators.truth(self.visit(node))
        holds, decided = self.condition(node.values[start]), isinstance(node.op, ast.Or)
        if start == len(node.values) - 1:
            return holds
        arms = (lambda: decided, lambda: boolean(self.condition(node, start + 1)))
        return operators.truth(branch(holds, *(arms if decided else arms[::-1])))

    def on_IfExp(self, node: ast.IfExp) -> Any:
        return branch(
            self.condition(node.test),
            lambda: self.visit(node.body),
            lambda: self.visit(node.orelse),
        )

    def on_Compare(self, node: ast.Compare) -> Any:
        def from_link(position: int, left: Staged) -> Any:
            right = self.visit(node.comparators[position])
            self.locate(node)
            result = _compare(node.ops[position], left, right)
            if position == len(node.ops) - 1:
                return result
            return branch(
                operators.truth(result), lambda: from_link(position + 1, right), lambda: result
            )

        return from_link(0, self.visit(node.left))

    def on_Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        if function is zip and [*map(type, node.args + node.keywords)] == [ast.Starred]:
            return _zip_of_rows(self.visit(node.args[0].value))  # type: ignore[attr-defined]
        args, kwargs = self.all_of(node.args), {}
        for keyword in node.keywords:
            if keyword.arg is None:
                kwargs.update(self.mapping(keyword.value))
            else:
                kwargs[keyword.arg] = self.visit(keyword.value)
        if function is super:
            first = self.frame.variables[self.frame.outline.parameters[0]]
            return attributes.Super(*args or (self.frame.variable("__class__").value, first.value))
        self.locate(node)
        if self.frame.internal:
            result = calls.call(function, tuple(args), kwargs)
        else:
            with failures_named(node.func):
                result = calls.call(function, tuple(args), kwargs)
            self.locate(node)
            note_result(function, tuple(args), kwargs, result)
        is_new = isinstance(result, dict | set) and _is_constructor(function)
        return self.new_keyed(node, result) if is_new else result

    def on_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Closure:
        args = node.args
        keywords = {a.arg: self.visit(d) for a, d in zip(args.kwonlyargs, args.kw_defaults) if d}
        return Closure(
            outline_of(node),
            self.frame.closure.real,
            self.frame,
            self.all_of(args.defaults),
            keywords,
        )

    def on_GeneratorExp(self, node: Comprehension) -> Generator:
        closure = Closure(outline_of(as_generator(node)), self.frame.closure.real, self.frame)
        return Generator(closure, [self.visit(node.generators[0].iter)])

    def on_ListComp(self, node: ast.ListComp | ast.SetComp) -> list[Any]:
        return iteration.collect(self.on_GeneratorExp(node))

    def on_SetComp(self, node: ast.SetComp) -> Any:
        return calls.call(set, (self.on_ListComp(node),), {})

    def on_DictComp(self, node: ast.DictComp) -> Any:
        result = self.new_keyed(node, now.heap.born({}))

        def add(pair: tuple[Any, Any]) -> bool:
            items.set_item(result, *pair)
            return False

        iteration.for_each(self.on_GeneratorExp(node), add, iteration.Hints(), 0)
        return result

    def on_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return calls.call(str.join, ("", tuple(self.all_of(node.values))), {})

    def on_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.visit(node.value)
        if node.conversion in _CONVERSIONS:
            value = calls.call(_CONVERSIONS[node.conversion], (value,), {})
        return calls.call(
            format, (value, self.visit(node.format_spec) if node.format_spec else ""), {}
        )


def _zip_of_rows(rows: Staged) -> Any:
    if type(rows) is Either:
        return distribute(_zip_of_rows, rows)
    rows = iteration.collect(rows) if type(rows) is Generator else rows
    stored = stored_of(rows)
    if stored and not (type(stored.count) is int and stored.count <= _MOST_ZIPPED):
        return objects.call(prelude.transposed, rows)
    return objects.call(zip, *iteration.unpack(rows))


def _is_constructor(function: Staged) -> bool:
    return isinstance(function, type) or getattr(function, "__name__", "") == "fromkeys"


def _speculates_on(variable: Variable) -> bool:
    """Whether to take it that this iteration has set a variable, so that no loop carries it."""
    plan, since = now.plan, now.heap.regions_since(variable)
    may_guess = plan.speculates and not (
        now.heap.open_rules or now.handlers or variable.read_unbound
    )
    if may_guess and variable.value is not UNBOUND and any(region.repeats for region in since):
        plan.has_speculated = True
        return True
    return False


def _compare(op: ast.cmpop, left: Staged, right: Staged) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        result = operators.is_same(left, right)
    elif isinstance(op, ast.In | ast.NotIn):
        result = operators.contains(right, left)
    else:
        return operators.operate(OPERATORS[type(op)], left, right)
    return operators.negate(result) if isinstance(op, ast.IsNot | ast.NotIn) else result
