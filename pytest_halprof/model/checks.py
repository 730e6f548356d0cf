"""The names of the checks that can fail a test."""

from pytest_halprof.model.names import Kind

DEFAULT = ("copies", "copy-time", "func-time", "wall", "time-budgets")
OPTIONAL = ("missing", "stale", "inconclusive", "empty")
STRICT = ("missing", "empty")
ALWAYS = ("error", "budgets", "vanished")

OWN = ("error", "budgets", "time-budgets", "empty")
"""Failures of the test itself, as against baseline verdicts. An update does not accept them."""

TIME_CHECK: dict[Kind, str] = {
    "func": "func-time",
    "kernel": "func-time",
    "to_device": "copy-time",
    "to_host": "copy-time",
    "wall": "wall",
}

DEFAULT_TOLERANCE = 0.2
