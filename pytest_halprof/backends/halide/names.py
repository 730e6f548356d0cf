"""Turns the names in Halide's profiler into ones that do not depend on what was built before."""

import re
from collections.abc import Iterable

from pytest_halprof.backend_api import Direction
from pytest_halprof.backend_api.extended import Part, func_id, storable

IDLE = "waiting for parallel tasks to finish"
BOOKKEEPING = ("overhead", IDLE, "halide_malloc", "halide_free")
COPY_SUFFIXES: dict[Direction, str] = {
    "to_host": " (copy to host)",
    "to_device": " (copy to device)",
}

# A name that is taken gets a serial number, as does any of the user's that looks anonymous.
_SERIAL = re.compile(r"\$\d+")
_ANONYMOUS = re.compile(
    r"(?:^|(?<=_in_))([fbp])\d+(?=$|_im(?![a-z])|_in_|_global_wrapper|_clone|_intm)"
)


def split_row(row: str) -> Part:
    for direction, suffix in COPY_SUFFIXES.items():
        if row.endswith(suffix):
            return Part(direction, row.removesuffix(suffix))
    return Part("func", row)


def is_anonymous(name: str) -> bool:
    return bool(_ANONYMOUS.match(name))


class Names:
    """One pipeline's names. Those that differ only in their numbers are ranked by age."""

    def __init__(self, pipeline: str, rows: Iterable[str]) -> None:
        raw = {split_row(row).name for row in rows if row not in BOOKKEEPING}
        self._stable: dict[str, str] = {}
        ranks: dict[str, int] = {}
        for name in sorted(raw, key=_age):
            stem = _SERIAL.sub("", _ANONYMOUS.sub(r"<\1>", name))
            rank = ranks[stem] = ranks.get(stem, 0) + 1
            if is_anonymous(name):
                self._stable[name] = stem.replace(">", f"{rank}>", 1)
            else:
                self._stable[name] = f"{stem}#{rank}" if rank > 1 else stem
        # Unless it was compiled ahead of time, a pipeline is named after its first output.
        outputs = (name for name in sorted(raw) if re.sub("[^A-Za-z0-9]", "_", name) == pipeline)
        output = next(outputs, None)
        self.pipeline = pipeline if output is None else self._stable[output]
        is_named = output is None or not is_anonymous(output)
        self._module = f"halide.{self.pipeline.replace(':', '_')}" if is_named else "halide"

    def buffer(self, name: str) -> str:
        return self._stable.get(name) or _SERIAL.sub("", name)

    def func_id(self, name: str) -> str:
        return storable(func_id(self._module, name))

    def part(self, row: str) -> Part | None:
        if row in BOOKKEEPING:
            return None
        kind, name = split_row(row)
        return Part(kind, self.func_id(self.buffer(name)) if kind == "func" else self.buffer(name))


def _age(name: str) -> tuple[list[int], str]:
    return [int(number) for number in re.findall(r"\d+", name)], name
