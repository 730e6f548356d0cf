"""Judges the first call's time, of which there is only one sample."""

from pytest_halprof.model.results import Verdict

_LEAST_TOLERANCE, _FLOOR_S = 1.0, 0.05


def first_call_verdict(now: float | None, before: float | None, tolerance: float) -> Verdict | None:
    if now is None or before is None:
        return None if now is None else "new"

    def limit(seconds: float) -> float:
        return seconds + max(seconds * max(tolerance, _LEAST_TOLERANCE), _FLOOR_S)

    if now > limit(before):
        return "regressed"
    return "improved" if before > limit(now) else "unchanged"
