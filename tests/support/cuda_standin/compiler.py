"""Builds shared libraries, and keeps them in the checkout's build folder."""

import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).parent / "include"
CACHE = Path(__file__).parents[3] / "build" / "cuda-standin"
_HEADERS = [path.read_text() for path in sorted(INCLUDE.glob("*.h"))]


def build(source, language, flags):
    digest = hashlib.sha256(repr((source, flags, _HEADERS, platform.machine())).encode())
    library = CACHE / f"{digest.hexdigest()[:32]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            built = Path(folder, "built.so")
            compiler = "c++" if language == "c++" else "cc"
            command = [compiler, "-shared", "-fPIC", "-w", *flags, "-x", language, "-", "-o", built]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode:
                errors = [line for line in result.stderr.splitlines() if "error" in line]
                raise RuntimeError("The stand-in cannot compile this:\n" + "\n".join(errors[:10]))
            os.replace(built, library)
    return str(library)
