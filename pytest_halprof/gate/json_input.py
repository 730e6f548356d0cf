"""Reads a JSON file as editors, shells and merges leave it, or says what is wrong with it."""

import codecs
import json
import re
import stat
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from pytest_halprof.errors import FileError
from pytest_halprof.text import printable
from pytest_halprof.units import format_size

MOST_NESTING = 32
_T = TypeVar("_T")
_CONFLICT = re.compile(r"^(?:<{7}|={7}|>{7})", re.MULTILINE)
_NOT_BRACKETS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[^][{}"]+', re.DOTALL)


class _Unreadable(Exception):
    def __init__(self, cause: str, remedy: str | None = None) -> None:
        self.cause, self.remedy = cause, remedy


@dataclass(frozen=True)
class FileKind:
    noun: str
    format: int
    most_bytes: int
    remedy: str


def read_json(path: Path, kind: FileKind) -> dict[str, Any]:
    try:
        document = _parse(_decode(_read(path, kind.most_bytes)))
        _check_format(document, kind.format)
    except _Unreadable as problem:
        raise _error(path, kind, problem.cause, problem.remedy) from None
    return dict(document)


def read_log(path: Path, kind: FileKind) -> str:
    """Another program's output, in which a stray byte does no harm."""
    try:
        return _decode(_read(path, kind.most_bytes), "replace")
    except _Unreadable as problem:
        raise _error(path, kind, problem.cause, problem.remedy) from None


def convert(document: dict[str, Any], schema: type[_T], path: Path, kind: FileKind) -> _T:
    try:
        return msgspec.convert(document, schema)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _error(path, kind, str(error)[:500]) from None


def _error(path: Path, kind: FileKind, cause: str, remedy: str | None = None) -> FileError:
    message = f"Cannot read the {kind.noun} {path}: {cause}. {remedy or kind.remedy}"
    return FileError(printable(message))


def _read(path: Path, most_bytes: int) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _Unreadable("it is not a regular file")
        if status.st_size > most_bytes:
            sizes = format_size(status.st_size), format_size(most_bytes)
            raise _Unreadable("it is {}, and the limit is {}".format(*sizes))
        return path.read_bytes()
    except OSError as error:
        raise _Unreadable(str(error.strerror), "Check its path and permissions.") from None


def _decode(data: bytes, errors: str = "strict") -> str:
    encoding = json.detect_encoding(data)
    try:
        return codecs.decode(data, encoding, errors).lstrip("\N{BYTE ORDER MARK}")
    except UnicodeDecodeError as error:
        raise _Unreadable(f"byte {error.start} is not valid {error.encoding.upper()}") from None


def _parse(text: str) -> Any:
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise _Unreadable(
            f"line {line} is a merge-conflict marker",
            "Keep either side (git checkout --ours FILE, or --theirs), then record it again.",
        )
    if text.startswith("version https://git-lfs"):
        raise _Unreadable("it is a Git LFS pointer", "Run git lfs pull.")
    if not text.strip():
        raise _Unreadable("it is empty")
    depths = list(accumulate(1 if c in "[{" else -1 for c in _NOT_BRACKETS.sub("", text)))
    if max(depths, default=0) > MOST_NESTING:
        raise _Unreadable(f"it is nested more than {MOST_NESTING} levels deep")
    try:
        return json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_refuse)
    except json.JSONDecodeError as error:
        state = "truncated" if depths and depths[-1] > 0 else "not valid JSON"
        where = f"line {error.lineno}, column {error.colno}"
        raise _Unreadable(f"it is {state} ({error.msg}: {where})") from None
    except ValueError:
        raise _Unreadable("it holds a number that is too long") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise _Unreadable(f"the key {key[:80]!r} appears twice in one object")
    return members


def _refuse(constant: str) -> NoReturn:
    raise _Unreadable(f"it holds {constant} where a number belongs")


def _check_format(document: Any, newest: int) -> None:
    number = document.get("format") if isinstance(document, dict) else None
    if type(number) is not int or number < 1:
        raise _Unreadable('it has no "format" number, such as 1')
    if number > newest:
        raise _Unreadable(
            f"it has format {number}, and this release reads up to format {newest}",
            "Upgrade pytest-halprof.",
        )
