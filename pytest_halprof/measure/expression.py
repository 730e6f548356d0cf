"""Reads the expression that is running, for the variables that no address leads to.

A library may copy from a staging buffer of its own, and a new array is assigned only afterwards.
"""

import ast
import linecache
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple

# Other calls make copies too, but what they return is something else.
_RETURN_THEIR_COPY = {
    *("get", "asnumpy", "item", "tolist", "tobytes", "float", "int", "bool", "map_to_host"),
    *("to_device", "asarray", "array", "Buffer", "image_from_array", "create_image"),
}
_ASSIGNMENT = re.compile(r"\s*([\w.]+)\s*(?::[^=]+)?=\s*")
_END = re.compile(r"\s*(?:#.*\s*)?")


class Operand(NamedTuple):
    """`path` is a variable and its attributes. `is_part` if it was subscripted."""

    path: tuple[str, ...]
    is_part: bool


class Expression(NamedTuple):
    arguments: tuple[Operand, ...] = ()
    """Of a call, with its receiver."""
    indices: tuple[Operand, ...] = ()
    target: str | None = None
    """The variable that the copy which it returns is about to be assigned to."""


def running_expression(frame: FrameType) -> Expression:
    return _analyse(frame.f_code, frame.f_code.co_filename, frame.f_lasti)


# The file is part of the key, because code objects from different files can compare equal.
@lru_cache(maxsize=4096)
def _analyse(code: CodeType, filename: str, offset: int) -> Expression:
    before, text, after = _source_around(code, filename, offset)
    try:
        node = ast.parse(f"({text})", mode="eval").body
    except (SyntaxError, ValueError):
        return Expression()
    match node:
        case ast.Call(func, args, keywords):
            receiver = [func.value] if isinstance(func, ast.Attribute) else []
            nodes = [*receiver, *args, *(keyword.value for keyword in keywords)]
            returns_copy = getattr(func, "attr", getattr(func, "id", "")) in _RETURN_THEIR_COPY
            assignment = _ASSIGNMENT.fullmatch(before) if _END.fullmatch(after) else None
            target = assignment[1] if assignment and returns_copy else None
            return Expression(arguments=_operands(nodes), target=target)
        case ast.Subscript(slice=index):
            return Expression(indices=_operands(getattr(index, "elts", [index])))
    return Expression()


def _source_around(code: CodeType, filename: str, offset: int) -> tuple[str, str, str]:
    """An instruction's source, with what comes before and after it on its lines."""
    first, last, start, stop = next(islice(code.co_positions(), offset // 2, None))
    if first is None or last is None or start is None or stop is None:
        return "", "", ""
    lines = [line.encode() for line in linecache.getlines(filename)[first - 1 : last]]
    text = b"".join(lines)
    stop += sum(map(len, lines[:-1]))
    before, inside, after = text[:start], text[start:stop], text[stop:]
    return (
        before.decode(errors="replace"),
        inside.decode(errors="replace"),
        after.decode(errors="replace"),
    )


def _operands(nodes: list[ast.expr]) -> tuple[Operand, ...]:
    return tuple(operand for node in nodes for operand in _as_operand(node))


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
