"""Writes JSON files that diff well, and that no crash can leave half written."""

import json
import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeGuard

import msgspec

from pytest_halprof.errors import FileError

PARTIAL_FILES = ".halprof-*.tmp"


def to_json(value: object) -> bytes:
    """Indented, with a line for each innermost record, so that a diff shows whole slots."""
    return (_layout(msgspec.to_builtins(value), "") + "\n").encode("utf-8", "backslashreplace")


def _layout(value: object, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and (not indent or any(map(_holds_records, value.values()))):
        keys = sorted(value, key=lambda key: key != "id")  # A test starts with its name.
        lines = [f"{inner}{json.dumps(key)}: {_layout(value[key], inner)}" for key in keys]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if _holds_records(value):
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)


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
