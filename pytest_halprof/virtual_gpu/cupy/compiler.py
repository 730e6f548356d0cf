"""Builds CUDA source into a library for the host, and keeps it in the user's cache folder."""

import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from pytest_halprof.errors import VirtualGpuError

__tracebackhide__ = True

INCLUDE = Path(__file__).parent / "include"
_FLAGS = """-std=c++17 -O1 -w -fpermissive -fno-strict-aliasing -fwrapv -fno-gnu-unique -fPIC
    -fvisibility=hidden -ffunction-sections -fno-exceptions"""
_LINK_FLAGS = ("-shared", "-s", "-Wl,--gc-sections", "-Wl,-Bsymbolic")
_SHORT_FORMS = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}
_SHORT_FORMS |= {"--pre-include": "-include", "--std": "-std"}
_OPTION = re.compile(rf"({'|'.join((*_SHORT_FORMS, *_SHORT_FORMS.values()))})[= ]*(.*)")


class CompileError(Exception):
    pass


def build(source: str, options: Sequence[str], exports_all: bool) -> Path:
    """`options` are NVRTC's."""
    flags, directives, has_own_headers = _translate(options)
    # The user's macros come after our header, whose names they could be.
    source = "\n".join(('#include "virtual_gpu.h"', *directives, source))
    flags += ["-fvisibility=default"] * exports_all
    text = _compile(source, [*flags, "-E"]) if has_own_headers else source
    key = repr(
        (text, flags, _headers(), sys.modules["cupy._version"].__version__, platform.machine())
    )
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    library = Path(home, "pytest-halprof/kernels", f"{hashlib.sha256(key.encode()).hexdigest()}.so")
    if library.exists():
        return library
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            _compile(source, [*flags, *_LINK_FLAGS, "-o", f"{folder}/built.so"])
            os.replace(f"{folder}/built.so", library)
    except OSError as error:
        raise VirtualGpuError(
            f"The virtual GPU cannot keep its kernels in {library.parent} ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that can be written."
        ) from None
    return library


def _translate(options: Sequence[str]) -> tuple[list[str], list[str], bool]:
    """Flags, lines for the preprocessor, and whether the user's own headers may be read."""
    flags, directives, has_own_headers = [*_FLAGS.split(), f"-I{INCLUDE}"], [], False
    cupy = Path(sys.modules["cupy"].__path__[0])
    for kind, value in _parse(options):
        if kind == "-D":
            name, has_value, definition = value.partition("=")
            directives += ["#include <tuple>"] * (name == "CUPY_JIT_MODE")
            directives.append(f"#define {name} {definition if has_value else 1}")
        elif kind == "-U":
            directives.append(f"#undef {value}")
        elif kind == "-include":
            directives.append(f'#include "{value}"')
            has_own_headers = True
        elif kind == "-I" and not Path(value, "cuda_fp16.h").exists():  # Not the toolkit's.
            flags.append(f"-I{value}")
            has_own_headers |= not Path(value).is_relative_to(cupy)
        elif (kind, value) == ("-std", "c++20"):
            flags.append("-std=c++20")
    return flags, directives, has_own_headers


def _parse(options: Sequence[str]) -> Iterator[tuple[str, str]]:
    words = iter(options)
    for word in words:
        if match := _OPTION.fullmatch(word.strip()):
            yield _SHORT_FORMS.get(match[1], match[1]), match[2] or next(words, "")


def _compile(source: str, flags: list[str]) -> str:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, *flags, "-x", "c++", "-"]
    try:
        result = subprocess.run(
            command, input=source, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError:
        raise VirtualGpuError(
            f"The virtual GPU builds CuPy's kernels with a C++ compiler, and {compiler[0]} was not "
            "found. Install g++, or name a compiler in CXX."
        ) from None
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line.lower()]
        raise CompileError("\n".join(errors[:5]) or result.stderr)
    return result.stdout


@cache
def _headers() -> list[bytes]:
    return [hashlib.sha256(path.read_bytes()).digest() for path in sorted(INCLUDE.rglob("*.h"))]
