"""Which findings fail a test."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pytest_halprof.errors import UsageError, suggest
from pytest_halprof.model.checks import (
    ALWAYS,
    DEFAULT,
    OPTIONAL,
    OWN,
    STRICT,
    TIME_CHECK,
    budget_check,
    count_verdicts,
)
from pytest_halprof.model.measured import has_no_wall_time
from pytest_halprof.model.results import Profile

_DIFFERENCES: dict[str | None, str] = {
    "clock": "the baseline's kernels and copies were timed by another clock. Run `halprof update`",
    "cold_cache": "the baseline was recorded with another cold_cache. Run `halprof update`",
}


def parse_fail_on(text: str | None, what: str, is_strict: bool = False) -> frozenset[str]:
    """Plain names replace the default checks. `+name` adds to them, and `-name` takes away."""
    choices = (*DEFAULT, *OPTIONAL, "none")
    names: dict[str, set[str]] = {"": set(), "+": set(), "-": set()}
    for word in () if text is None else re.findall(r"[^,\s]+", text) or [""]:
        sign = word[0] if word.startswith(("+", "-")) else ""
        name = word.removeprefix(sign)
        if name not in choices or (sign and name == "none"):
            hint = suggest(name, choices[:-1] if sign else choices)
            raise UsageError(f"{what} has an unknown check, {name!r}. {hint}")
        names[sign].add(name)
    plain, added, removed = names.values()
    if "none" in plain and len(plain | added | removed) > 1:
        raise UsageError(f"{what} has 'none' together with other checks. Use one or the other.")
    for name in sorted(removed & (plain | added)):
        raise UsageError(f"{what} switches {name!r} both on and off. Use one or the other.")
    checks = {*(plain or DEFAULT), *added, *(STRICT if is_strict else ())}
    return frozenset(checks - removed - {"none"})


@dataclass(frozen=True)
class Policy:
    fail_on: frozenset[str] = frozenset(DEFAULT)
    tolerance: float | None = None
    """None leaves it to the run that was saved, or to the default. A marker overrides it."""
    muted: tuple[str, ...] = ()
    """The codes of warnings that do not apply."""
    updating: bool = False
    checks_budgets: bool = True
    counts_only: bool = False
    shows_times: bool = False
    """Whether to take times even if only counts are gated."""
    untimed: str | None = None
    """What has no times, not even for a budget, such as "the virtual GPU"."""
    keeps_results: bool = False
    """Then `halprof update --from` may make a baseline of them."""
    least_seconds: float = 0
    """To measure for, where the test does not say."""

    @property
    def switched_off(self) -> tuple[str, ...]:
        """The default checks that cannot fail a test."""
        return tuple(check for check in DEFAULT if check not in self.fail_on)

    def failures(self, profile: Profile) -> tuple[str, ...]:
        """The checks that fail the test."""
        enforced = self.fail_on | set(ALWAYS)
        if self.updating:
            enforced &= set(OWN)
        return tuple(dict.fromkeys(c for c in self._findings(profile) if c in enforced))

    def is_missing(self, profile: Profile) -> bool:
        needs_times = not (self.counts_only or has_no_wall_time(profile))
        return profile.baseline == "none" or (profile.baseline == "copies" and needs_times)

    def misses_a_device(self, profile: Profile) -> bool:
        """Whether no device work was seen, and the host's times cannot make up for that."""
        has_no_time_check = "copies" in self.fail_on and not self.fail_on & {*TIME_CHECK.values()}
        gates_only_counts = self.counts_only or has_no_wall_time(profile) or has_no_time_check
        lacks_one = not (profile.backends or profile.host_only or profile.errors)
        return lacks_one and (gates_only_counts or bool(profile.unwatched))

    def _findings(self, profile: Profile) -> Iterator[str]:
        if profile.errors:
            yield "error"
            return
        yield from filter(None, map(budget_check, profile.budgets))
        has_nothing = not (profile.tree or profile.backends or profile.host_only)
        if has_nothing or (self.misses_a_device(profile) and not profile.benchmark_only):
            yield "empty"
        if profile.vanished:
            yield "vanished"
        counts = count_verdicts(profile)
        yield from sorted(check for check, verdict in counts if verdict == "regressed")
        verdicts = {verdict for _, verdict in counts} | _time_verdicts(profile)
        for slot in (*profile.slots, *profile.totals):
            if slot.time_verdict == "regressed":
                yield TIME_CHECK[slot.kind]
        if profile.first_call_verdict == "regressed":
            yield "first-call"
        if "improved" in verdicts:
            yield "stale"
        if "inconclusive" in verdicts:
            yield "inconclusive"
        if self.is_missing(profile):
            yield "missing"

    def why_not_time_gated(self, profile: Profile) -> str | None:
        is_undecided = _time_verdicts(profile) <= {"inconclusive", "new", "gone", None}
        doubts = {slot.doubt for slot in (*profile.slots, *profile.totals)}
        reasons: Iterable[tuple[object, str]] = (
            (profile.errors, "an error"),
            (self.untimed, f"{self.untimed} has no times"),
            (profile.is_whole_test, "--halprof-all gates only counts"),
            (has_no_wall_time(profile) and profile.rounds, "a single call gates only counts"),
            (self.counts_only, "baselines hold counts only"),
            (self.updating, "an update accepts any time"),
            (profile.baseline == "none", "no baseline"),
            (profile.baseline_differs_in, _DIFFERENCES.get(profile.baseline_differs_in, "")),
            (profile.baseline == "copies", f"no times recorded for {profile.machine}"),
            (not self.fail_on & set(TIME_CHECK.values()), "time checks are switched off"),
            (profile.is_throttled, "the GPU was throttled"),
            (is_undecided and "slower_machine" in doubts, "the machine is slower than it was"),
            (is_undecided and "faster_machine" in doubts, "the machine is faster than it was"),
            (is_undecided, "too much noise"),
        )
        return next((reason for applies, reason in reasons if applies), None)


def _time_verdicts(profile: Profile) -> set[str | None]:
    # The total of a direction with no copies is always unchanged, which says nothing.
    slots = (*profile.slots, *profile.totals)
    return {slot.time_verdict for slot in slots if slot.count != 0}
