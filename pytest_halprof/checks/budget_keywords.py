"""A budget as the user states it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pytest_halprof.errors import UsageError, suggest
from pytest_halprof.model.counts import COUNT_LIMITS, LIMIT_UNITS
from pytest_halprof.model.names import func_spellings, matches
from pytest_halprof.units import parse_count, parse_name, parse_size, parse_time

__tracebackhide__ = True

Selector = Literal["func", "kernel", "to_device", "to_host"]
_SELECTORS: tuple[Selector, ...] = ("func", "kernel", "to_device", "to_host")
_NARROWERS = ("within", "device", "label")
_PARSERS = {"seconds": parse_time, "number": parse_count, "bytes": parse_size}


@dataclass(frozen=True, eq=False)
class Budget:
    kind: Selector | None
    pattern: str
    limits: Mapping[str, float]
    within: str | None
    device: str | None
    label: str | None

    def __str__(self) -> str:
        is_wall = "max_time" in self.limits and not self.limits.keys() & COUNT_LIMITS
        is_first = self.limits.keys() == {"max_first_call"}
        whole = "wall time" if is_wall else "the first call" if is_first else "each call"
        parts = [f"{self.kind}={self.pattern!r}" if self.kind else whole]
        parts += [f"{key}={getattr(self, key)!r}" for key in _NARROWERS if getattr(self, key)]
        return " ".join(parts)

    def names_func(self, func_id: str) -> bool:
        patterns = (self.pattern if self.kind == "func" else None, self.within)
        if patterns[0] == "*" and self.within is not None:
            return True  # Any func may be the outermost one in there.
        spellings = func_spellings(func_id)
        return any(matches(p, *spellings) for p in patterns if p is not None and p != "*")


def parse_budget(keywords: Mapping[str, object]) -> Budget:
    known = (*_SELECTORS, *LIMIT_UNITS, *_NARROWERS)
    for key in keywords:
        if key not in known:
            raise UsageError(f"A budget has no keyword {key!r}. {suggest(key, known)}")
    given = {key: value for key, value in keywords.items() if value is not None}
    names = {key: parse_name(given[key], key) for key in (*_SELECTORS, *_NARROWERS) if key in given}
    selectors = [key for key in _SELECTORS if key in given]
    if len(selectors) > 1:
        hint = " To narrow one to a func, use within=." if "func" in selectors else ""
        raise UsageError(
            f"A budget takes one selector, not {' and '.join(selectors)}. "
            f"Write a budget for each.{hint}"
        )
    kind = selectors[0] if selectors else None
    limits = {
        key: _PARSERS[unit](given[key], key) for key, unit in LIMIT_UNITS.items() if key in given
    }
    if not limits:
        raise UsageError("A budget needs a limit, such as max_time, max_count or max_bytes.")
    if "max_bytes" in limits and kind not in ("to_device", "to_host"):
        raise UsageError("max_bytes applies to copies. Add to_device= or to_host=.")
    if "max_first_call" in limits and (kind or "within" in given):
        raise UsageError(f"max_first_call limits the whole call, and takes no {kind or 'within'}=.")
    of_counts = [key for key in limits if key in COUNT_LIMITS]
    if kind and of_counts:
        raise UsageError(f"{of_counts[0]} takes no {kind}=. To narrow it to a func, use within=.")
    for key in ("max_count", "within"):
        if key in given and kind is None and len(of_counts) < len(limits):
            raise UsageError(f"{key} needs a selector: func=, kernel=, to_device= or to_host=.")
    pattern = names[kind] if kind else ""
    return Budget(kind, pattern, limits, *(names.get(key) for key in _NARROWERS))
