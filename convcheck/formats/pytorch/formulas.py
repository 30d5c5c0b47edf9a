"""Works out an export's conditions on its sizes. They are text, which is parsed and never run."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from convcheck.layers import Shapes

_SYMBOL = re.compile(r"Symbol\('(\w+)'[^)]*\)")
_SIZE = re.compile(r"L((?:\[[^\]]+\])+)\.size\(\)\[(\d+)\]")
_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.And: all,
    ast.Or: any,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "FloorDiv": operator.floordiv,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    **dict.fromkeys(["Integer", "int", "math.trunc"], int),
    **dict.fromkeys(["float", "torch.sym_float"], float),
    **dict.fromkeys(["max", "torch.sym_max"], max),
    **dict.fromkeys(["min", "torch.sym_min"], min),
}


class Unreadable(Exception):
    """The text is more than arithmetic on sizes."""


def solve(formula: str, size: int, symbols: dict[str, int]) -> bool:
    """Whether a formula can give this size. A symbol that it settles is added to `symbols`."""

    def at(unknown: int) -> Any:
        return _evaluate(_SYMBOL.sub(lambda x: str(symbols.get(x[1], unknown)), formula))

    # A derived size is linear in its one symbol.
    for symbol in set(_SYMBOL.findall(formula)).difference(symbols):
        symbols[symbol] = (size - at(0)) // (at(1) - at(0) or 1)
    return bool(at(0) == size)


def holds(guard: str, shapes: Shapes) -> bool:
    def size(found: re.Match[str]) -> str:
        name = "_".join(re.findall(r"\w+", found[1])).lower()  # L['x'][0] is the input x_0
        if int(found[2]) >= len(shapes.get(name, ())):
            raise Unreadable
        return str(shapes[name][int(found[2])])

    return bool(_evaluate(_SIZE.sub(size, guard)))


def _evaluate(text: str) -> Any:
    try:
        return _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, KeyError, ArithmeticError, RecursionError):
        raise Unreadable from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left), _value(right))
        case ast.BoolOp(op, values):
            return _OPERATORS[type(op)](map(_value, values))
        case ast.Compare(left, ops, others):
            sides = [_value(x) for x in (left, *others)]
            return all(_OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops))
        case ast.Call(function, args, []):
            return _FUNCTIONS[ast.unparse(function)](*map(_value, args))
    raise Unreadable
