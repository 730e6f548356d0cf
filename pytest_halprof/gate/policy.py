"""Which findings fail a test."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_halprof.errors import UsageError, suggest
from pytest_halprof.gate.cautions import cautions
from pytest_halprof.model.checks import ALWAYS, DEFAULT, OPTIONAL, OWN, TIME_CHECK, budget_check
from pytest_halprof.model.results import Profile, is_single_call


def parse_fail_on(text: str, what: str) -> frozenset[str]:
    names = re.findall(r"[^,\s]+", text)
    choices = (*DEFAULT, *OPTIONAL, "none")
    for name in names or [""]:
        if name not in choices:
            raise UsageError(f"{what} has an unknown check, {name!r}. {suggest(name, choices)}")
    if "none" in names and len(set(names)) > 1:
        raise UsageError(f"{what} has 'none' together with other checks. Use one or the other.")
    return frozenset(names) - {"none"}


@dataclass(frozen=True)
class Policy:
    fail_on: frozenset[str] = frozenset(DEFAULT)
    updating: bool = False
    copies_only: bool = False
    keeps_results: bool = False
    """Then `halprof update --from` may make a baseline of them."""
    least_seconds: float = 0
    """To measure for, where the test does not say."""

    def decide(self, profile: Profile) -> Profile:
        """Fill in what fails the test, and whether its times were gated."""
        enforced = self.fail_on | set(ALWAYS)
        if self.updating:
            enforced &= set(OWN)
        failures = tuple(dict.fromkeys(c for c in self._findings(profile) if c in enforced))
        return replace(
            profile,
            failures=failures,
            test_passed=profile.test_passed and not set(failures) & set(OWN),
            not_time_gated=self._why_not_time_gated(profile),
            warnings=(*profile.warnings, *cautions(profile, self.updating)),
        )

    def is_missing(self, profile: Profile) -> bool:
        needs_times = not (self.copies_only or is_single_call(profile))
        return profile.baseline == "none" or (profile.baseline == "copies" and needs_times)

    def _findings(self, profile: Profile) -> Iterator[str]:
        if profile.errors:
            yield "error"
            return
        yield from filter(None, map(budget_check, profile.budgets))
        if not profile.tree and not profile.backends:
            yield "empty"
        if profile.vanished:
            yield "vanished"
        copy_verdicts = {slot.copies_verdict for slot in profile.totals}
        if "regressed" in copy_verdicts:
            yield "copies"
        for slot in (*profile.slots, *profile.totals):
            if slot.time_verdict == "regressed":
                yield TIME_CHECK[slot.kind]
        if "improved" in copy_verdicts | _time_verdicts(profile):
            yield "stale"
        if "inconclusive" in _time_verdicts(profile):
            yield "inconclusive"
        if self.is_missing(profile):
            yield "missing"

    def _why_not_time_gated(self, profile: Profile) -> str | None:
        is_undecided = _time_verdicts(profile) <= {"inconclusive", "new", "gone", None}
        doubts = {slot.doubt for slot in (*profile.slots, *profile.totals)}
        reasons: Iterable[tuple[object, str]] = (
            (profile.errors, "an error"),
            (is_single_call(profile), "a single call gates only copies"),
            (self.copies_only, "baselines hold copies only"),
            (self.updating, "an update accepts any time"),
            (profile.baseline == "none", "no baseline"),
            (profile.baseline == "copies", f"no times recorded for {profile.machine}"),
            (not self.fail_on & set(TIME_CHECK.values()), "time checks are switched off"),
            (is_undecided and "slower_machine" in doubts, "the machine is slower than it was"),
            (is_undecided and "faster_machine" in doubts, "the machine is faster than it was"),
            (is_undecided, "too much noise"),
        )
        return next((reason for applies, reason in reasons if applies), None)


def _time_verdicts(profile: Profile) -> set[str | None]:
    # The total of a direction with no copies is always unchanged, which says nothing.
    slots = (*profile.slots, *profile.totals)
    return {slot.time_verdict for slot in slots if slot.count != 0}
