"""Times, sizes, counts and tolerances: from what users write, and back to what they read."""

import re
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from numbers import Integral, Real

from pytest_halprof.errors import UsageError, suggest
from pytest_halprof.text import storable

__tracebackhide__ = True

_SECONDS = {
    "ns": Decimal("1e-9"),
    "us": Decimal("1e-6"),
    "ms": Decimal("1e-3"),
    "s": Decimal(1),
    "min": Decimal(60),
}
_BYTES = {
    "B": Decimal(1),
    "kB": Decimal(1000),
    **{f"{prefix}B": Decimal(1000**power) for power, prefix in enumerate("KMGT", 1)},
    **{f"{prefix}iB": Decimal(1024**power) for power, prefix in enumerate("KMGT", 1)},
}
_QUANTITY = re.compile(r"([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?)\s*(\D*)")
_MICRO = str.maketrans("\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}", "uu")
_LARGEST = 2**63 - 1


def parse_time(value: object, what: str) -> float:
    """Seconds, from a string with a unit or a timedelta. `what` names the argument in errors."""
    if isinstance(value, timedelta):
        return float(_in_range(Decimal(value.total_seconds()), value, what))
    hint = "a time with a unit, such as '250us' or '1.5 ms', or a timedelta"
    return float(_quantity(value, what, _SECONDS, hint))


def parse_size(value: object, what: str) -> int:
    """Bytes, rounded down, from an integer or a string."""
    if _is_integer(value):
        return parse_count(value, what)
    hint = "a whole number of bytes or a size such as '4MiB' or '1.5 MB'"
    return int(_quantity(value, what, {**_BYTES, "": Decimal(1)}, hint))


def parse_count(value: object, what: str, least: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise UsageError(f"{what} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise UsageError(f"{what} must be {least} or more, not {value!r}.")
    return int(_in_range(Decimal(int(value)), value, what))


def parse_tolerance(value: object, what: str) -> float:
    """A fraction, from '20%' or 0.2. A bare 20 could mean either, so it is refused."""
    hint = "a percentage such as '20%'"
    text = str(value) if isinstance(value, Real) and not isinstance(value, bool) else value
    fraction = _quantity(text, what, {"%": Decimal("0.01"), "": Decimal(1)}, hint)
    if fraction >= 1 and "%" not in str(text):
        raise UsageError(f"{what}={value!r} is ambiguous. Write {hint}.")
    return float(fraction)


def parse_name(value: object, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f"{what} must be a string that is not empty, not {value!r}.")
    return storable(value)


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _quantity(value: object, what: str, units: Mapping[str, Decimal], hint: str) -> Decimal:
    match = _QUANTITY.fullmatch(value.strip()) if isinstance(value, str) else None
    if match is None or not (match[2] or "" in units):
        raise UsageError(f"{what} must be {hint}, not {value!r}.")
    unit = match[2].translate(_MICRO)
    if unit not in units:
        choices = suggest(unit, filter(None, units))
        raise UsageError(f"{what}={value!r} has an unknown unit, {match[2]!r}. {choices}")
    return _in_range(Decimal(match[1]) * units[unit], value, what)


def _in_range(number: Decimal, written: object, what: str) -> Decimal:
    if number < 0:
        raise UsageError(f"{what} must be 0 or more, not {written!r}.")
    if number > _LARGEST:
        raise UsageError(f"{what} is too large. Leave it out if there is no limit.")
    return abs(number)


def format_time(seconds: float) -> str:
    """Three significant digits."""
    rounded = float(f"{seconds:.3g}")
    for unit in ("s", "ms", "us"):
        if rounded >= float(_SECONDS[unit]):
            return f"{_three_digits(rounded / float(_SECONDS[unit]))} {unit}"
    return f"{rounded * 1e9:.0f} ns"


def format_size(size: int) -> str:
    for unit in ("TiB", "GiB", "MiB", "KiB"):
        whole, rest = divmod(size, int(_BYTES[unit]))
        if whole:
            return f"{_three_digits(size / int(_BYTES[unit])) if rest else whole} {unit}"
    return f"{size} B"


def format_sizes(first: int, second: int) -> tuple[str, str]:
    """Two sizes side by side, in bytes where rounding would hide that they differ."""
    if first != second and abs(first - second) * 50 < max(first, second):
        return f"{first:,} B", f"{second:,} B"
    return format_size(first), format_size(second)


def _three_digits(number: float) -> str:
    return f"{number:.{2 if number < 9.995 else 1 if number < 99.95 else 0}f}"
