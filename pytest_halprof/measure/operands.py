"""The variables that the expression now running was given.

A library may copy from a staging buffer of its own, whose address leads to no variable.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple


class Operand(NamedTuple):
    """`path` is a variable and its attributes. `is_part` if it was subscripted."""

    path: tuple[str, ...]
    is_part: bool


def operands(frame: FrameType, with_indices: bool) -> tuple[Operand, ...]:
    """Of a call, its receiver and arguments; of a subscript, its indices if asked for."""
    code = frame.f_code
    return _operands(code, code.co_filename, frame.f_lasti, with_indices)


@lru_cache(maxsize=4096)
def _operands(code: CodeType, filename: str, offset: int, indices: bool) -> tuple[Operand, ...]:
    match _expression(code, filename, offset):
        case ast.Call(func, args, keywords):
            receiver = [func.value] if isinstance(func, ast.Attribute) else []
            nodes = [*receiver, *args, *(keyword.value for keyword in keywords)]
        case ast.Subscript(slice=ast.Tuple(elements)) if indices:
            nodes = elements
        case ast.Subscript(slice=index) if indices:
            nodes = [index]
        case _:
            nodes = []
    return tuple(operand for node in nodes for operand in _as_operand(node))


def _expression(code: CodeType, filename: str, offset: int) -> ast.expr | None:
    first, last, start, stop = next(islice(code.co_positions(), offset // 2, None))
    if first is None or last is None or start is None or stop is None:
        return None
    lines = [line.encode() for line in linecache.getlines(filename)[first - 1 : last]]
    if not lines:
        return None
    lines[-1] = lines[-1][:stop]
    try:
        return ast.parse(b"(" + b"".join(lines)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return None


def _as_operand(node: ast.expr) -> Iterator[Operand]:
    """Only what can be a view: the result of a call or an operator is a new array."""
    attributes: list[str] = []
    is_part = False
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
        else:
            attributes, is_part = [], True
        node = node.value
    if isinstance(node, ast.Name):
        yield Operand((node.id, *attributes), is_part)
