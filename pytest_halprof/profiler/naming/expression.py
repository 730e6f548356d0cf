"""Reads the expression that is running, for the variables that no address leads to.

A library may copy from a staging buffer of its own, and a new array is assigned only afterwards.
"""

import ast
import linecache
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from pytest_halprof.backend_api.patching import instance_attributes

# Other calls make copies too, but what they return is something else.
_RETURN_THEIR_COPY = {
    *("get", "asnumpy", "item", "tolist", "tobytes", "float", "int", "bool", "map_to_host"),
    *("to_device", "asarray", "array", "Buffer", "image_from_array", "create_image"),
    *("to", "cpu", "cuda", "xpu", "numpy", "tensor", "as_tensor"),
    *("device_put", "device_get"),
}
_VIEWS = {"T", "real", "imag", "ravel", "reshape", "view", "transpose", "squeeze", "swapaxes"}
_ASSIGNMENT = re.compile(r"\s*([\w.]+)\s*(?::[^=]+)?=\s*")
_END = re.compile(r"\s*(?:#.*\s*)?")


class Operand(NamedTuple):
    """`is_part` if the expression takes a view of `value`, which may be smaller."""

    name: str
    value: Any
    is_part: bool = False


class Expression(NamedTuple):
    arguments: tuple[ast.expr, ...] = ()
    """A call's arguments, with the object whose method it is."""
    indices: tuple[ast.expr, ...] = ()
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
            return Expression(arguments=tuple(nodes), target=target)
        case ast.Subscript(slice=index):
            return Expression(indices=tuple(getattr(index, "elts", [index])))
    return Expression()


def _source_around(code: CodeType, filename: str, offset: int) -> list[str]:
    """An instruction's source, with what comes before and after it on its lines."""
    first, last, start, stop = next(islice(code.co_positions(), offset // 2, None))
    if first is None or last is None or start is None or stop is None:
        return ["", "", ""]
    lines = [line.encode() for line in linecache.getlines(filename)[first - 1 : last]]
    text = b"".join(lines)
    stop += sum(map(len, lines[:-1]))
    return [part.decode(errors="replace") for part in (text[:start], text[start:stop], text[stop:])]


def look_up(
    node: ast.expr, variables: Mapping[str, object], is_array: Callable[[object], object]
) -> Operand | None:
    """What an expression refers to, where that can be told without running anything."""
    match node:
        case ast.Name(name):
            return Operand(name, variables[name]) if name in variables else None
        case ast.Call(ast.Attribute(inner, name)) | ast.Attribute(inner, name) if name in _VIEWS:
            pass
        case ast.Attribute(inner) | ast.Subscript(inner):
            pass
        case _:
            return None
    base = look_up(inner, variables, is_array)
    if base is None:
        return None
    if is_array(base.value):
        is_view = not isinstance(node, ast.Attribute) or node.attr in _VIEWS
        return base._replace(is_part=True) if is_view else None
    with suppress(LookupError, TypeError):
        if isinstance(node, ast.Attribute):
            return Operand(ast.unparse(node), instance_attributes(base.value)[node.attr])
        if isinstance(node, ast.Subscript) and type(base.value) in (dict, list, tuple):
            key = _key(node.slice, variables)
            if type(key) in (str, int):
                return Operand(ast.unparse(node), base.value[key])
    return None


def _key(node: ast.expr, variables: Mapping[str, object]) -> object:
    if isinstance(node, ast.Name):
        return variables.get(node.id)
    with suppress(ValueError):
        return ast.literal_eval(node)
    return None
