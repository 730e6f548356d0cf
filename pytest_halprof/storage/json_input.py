"""Reads a JSON file as editors, shells and merges leave it, or says what is wrong with it."""

import json
import re
import stat
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pytest_halprof.errors import FileError
from pytest_halprof.text import printable
from pytest_halprof.units import format_size

_T = TypeVar("_T")
_CONFLICT = re.compile(r"^(?:<{7}|={7}|>{7})", re.MULTILINE)
_KEEP_ONE = "Keep either side (git checkout --ours FILE, or --theirs), then record it again."


@dataclass(frozen=True)
class FileKind:
    noun: str
    format: int
    most_bytes: int
    remedy: str

    def read_bytes(self, path: Path) -> bytes:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise self._error(path, "it is not a regular file")
            if status.st_size > self.most_bytes:
                sizes = format_size(status.st_size), format_size(self.most_bytes)
                raise self._error(path, "it is {}, and the limit is {}".format(*sizes))
            return path.read_bytes()
        except OSError as error:
            raise self._error(path, error.strerror, "Check its path and permissions.") from None

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            document = json.loads(self.read_bytes(path), object_pairs_hook=_unique_keys)
        except json.JSONDecodeError as error:
            raise self._error(path, *_cause_of(error)) from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise self._error(path, str(error) or "it does not fit in memory") from None
        number = document.get("format") if isinstance(document, dict) else None
        if type(number) is not int or number < 1:
            raise self._error(path, 'it has no "format" number, such as 1')
        if number > self.format:
            cause = f"it has format {number}, and this release reads up to format {self.format}"
            raise self._error(path, cause, "Upgrade pytest-halprof.")
        return dict(document)

    def convert(self, document: dict[str, Any], schema: type[_T], path: Path) -> _T:
        try:
            return msgspec.convert(document, schema)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise self._error(path, str(error)[:500]) from None

    def _error(self, path: Path, cause: object, remedy: str = "") -> FileError:
        message = f"Cannot read the {self.noun} {path}: {cause}. {remedy or self.remedy}"
        return FileError(printable(message))


def decoded(data: bytes) -> str:
    """As `json.loads` would, for text in which a stray byte does no harm."""
    return data.decode(json.detect_encoding(data), "replace")


def read_start(path: Path) -> str:
    """Enough of a file to tell what kind it is. Raises OSError."""
    with path.open("rb") as file:
        return decoded(file.read(4096))


def _cause_of(error: json.JSONDecodeError) -> tuple[str, str]:
    if conflict := _CONFLICT.search(error.doc):
        line = error.doc.count("\n", 0, conflict.start()) + 1
        return f"line {line} is a merge-conflict marker", _KEEP_ONE
    if error.doc.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer", "Run git lfs pull."
    cause = f"it is truncated or not valid JSON ({error})"
    return cause if error.doc.strip() else "it is empty", ""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A merge can double a key, and an update would then drop one of the two values."""
    if len(members := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key[:80]!r} appears twice in one object")
    return members
