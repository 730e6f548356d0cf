"""Writes JSON files that diff well, and that no crash can leave half written."""

import json
import os
import secrets
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeGuard

import msgspec

from pytest_halprof.errors import FileError

PARTIAL_FILES = ".halprof-*.tmp"


def to_json(value: object, tables: Collection[str] = ()) -> bytes:
    """Indented, with a line for each innermost record, so that a diff shows whole slots.

    An object under a key in `tables` gets a line for each of its members.
    """
    text = _layout(msgspec.to_builtins(value), "", tables)
    return (text + "\n").encode("utf-8", "backslashreplace")


def _layout(value: object, indent: str, tables: Collection[str], is_table: bool = False) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and (is_table or not indent or _is_nested(value, tables)):
        keys = sorted(value, key=lambda key: key != "id")  # A test starts with its name.
        members = (
            (k, _layout(value[k], inner, tables, k in tables and not is_table)) for k in keys
        )
        lines = [f"\n{inner}{json.dumps(k, ensure_ascii=False)}: {text}" for k, text in members]
        return "{" + ",".join(lines) + f"\n{indent}}}"
    if _holds_records(value):
        items = (inner + _layout(item, inner, tables) for item in value)
        return "[\n" + ",\n".join(items) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)


def _is_nested(members: dict[str, object], tables: Collection[str]) -> bool:
    return any(key in tables or _holds_records(value) for key, value in members.items())


def _holds_records(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], dict)


def write_files(contents: Mapping[Path, bytes]) -> None:
    """No file is replaced until the new contents of all of them are on disk."""
    staged: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            target = Path(os.path.realpath(path))
            staged[target] = target.with_name(PARTIAL_FILES.replace("*", secrets.token_hex(8)))
            _stage(staged[target], target, data)
        for path, partial in staged.items():
            os.replace(partial, path)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        for partial in staged.values():
            with suppress(OSError):
                partial.unlink()


def unwritable(path: Path, error: OSError) -> FileError:
    return FileError(
        f"Cannot write {path}: {error.strerror}. No stored file was damaged. "
        "Check the path, its permissions and the free space, then try again."
    )


def _stage(partial: Path, target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if target.exists():
        shutil.copymode(target, partial)
