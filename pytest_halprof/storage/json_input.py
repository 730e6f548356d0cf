"""Reads a JSON file as editors, shells and merges leave it, or says what is wrong with it."""

import json
import re
import stat
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from pytest_halprof.errors import FileError
from pytest_halprof.text import printable
from pytest_halprof.units import format_size

_T = TypeVar("_T")
_CONFLICT = re.compile(r"^(?:<{7}|={7}|>{7})", re.MULTILINE)
_START_BYTES = 4096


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
        document = _parse(_read(path, kind.most_bytes))
        _check_format(document, kind.format)
    except _Unreadable as problem:
        raise _error(path, kind, problem.cause, problem.remedy) from None
    return dict(document)


def read_log(path: Path, kind: FileKind) -> str:
    """Another program's output, in which a stray byte does no harm."""
    try:
        return _as_text(_read(path, kind.most_bytes))
    except _Unreadable as problem:
        raise _error(path, kind, problem.cause, problem.remedy) from None


def read_start(path: Path) -> str:
    """Enough of a file to tell what kind it is. Raises OSError."""
    with path.open("rb") as file:
        return _as_text(file.read(_START_BYTES))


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


def _as_text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_unique_keys, parse_constant=_refuse)
    except json.JSONDecodeError as error:
        raise _diagnosis(error) from None
    except UnicodeDecodeError as error:
        raise _Unreadable(f"byte {error.start} is not valid {error.encoding.upper()}") from None
    except ValueError:
        raise _Unreadable("it holds a number that is too long") from None
    except RecursionError:
        raise _Unreadable("it is nested more than 32 levels deep") from None
    except MemoryError:
        raise _Unreadable("it holds more values than fit in memory") from None


def _diagnosis(error: json.JSONDecodeError) -> _Unreadable:
    text = error.doc
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        return _Unreadable(
            f"line {line} is a merge-conflict marker",
            "Keep either side (git checkout --ours FILE, or --theirs), then record it again.",
        )
    if text.startswith("version https://git-lfs"):
        return _Unreadable("it is a Git LFS pointer", "Run git lfs pull.")
    if not text.strip():
        return _Unreadable("it is empty")
    is_never_closed = error.pos and error.msg != "Extra data" and text.find("}", error.pos) < 0
    is_cut = is_never_closed or error.msg.startswith("Unterminated")
    where = f"line {error.lineno}, column {error.colno}"
    return _Unreadable(
        f"it is {'truncated' if is_cut else 'not valid JSON'} ({error.msg}: {where})"
    )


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
