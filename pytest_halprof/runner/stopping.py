"""When a measurement has gone on for long enough."""

from collections.abc import Callable
from math import inf, log
from typing import Protocol

from pytest_halprof.checks.accept import is_recorded_afresh
from pytest_halprof.checks.policy import Policy
from pytest_halprof.model.checks import TIME_CHECK, budget_check, count_verdicts
from pytest_halprof.model.measured import Measured, has_no_wall_time
from pytest_halprof.model.results import Profile, Slot, has_resolvable_doubt, slowdown_s

__tracebackhide__ = True

# A busy neighbour changes a machine's speed for seconds at a time. A baseline should see it both
# ways, and a doubtful time gets the chance to be measured in a state that the baseline has seen.
RECORD_FOR_S = 1.0
GLANCE_FOR_S = 2.0
RESOLVE_FOR_S = 15.0
# A burst that the calibration does not feel can last some seconds, and must not fail a test.
CONFIRM_FOR_S = 6.0
# The device's clock does not see what the host does.
CONFIRM_ON_DEVICE_FOR_S = 1.8
# After a run has spent this on doubts that remained, the machine is not going to change.
PATIENCE_S = 60.0
# Passes grow longer and not fuller, so only a call of a few microseconds gets this far.
_MOST_ROUNDS = 4000
_MOST_FIXED_PASSES, _MOST_ATTEMPTS = 6, 3
_SAME_SLOWDOWN = 0.1


class Sampler(Protocol):
    seconds: float
    """Spent on the passes so far."""

    def sample(self, seconds_due: float = inf) -> Measured:
        """Measures one more pass. The result covers all of them."""

    def restart(self) -> None:
        """Discards the passes so far."""


class Stopping:
    """Decides whether to measure another pass. There is one for each process of a run."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._spent_in_vain = 0.0

    def measure(
        self, measurement: Sampler, judge: Callable[[Measured], Profile], is_open_ended: bool
    ) -> tuple[Measured, Profile]:
        """Takes passes until the verdicts are clear. An update that was too noisy begins again."""
        attempts, due = 1, 0.0
        while True:
            profile = judge(measured := measurement.sample(due))
            if due := self.seconds_due(profile, measurement.seconds, is_open_ended):
                continue
            is_noise = profile.is_too_noisy and "growing-time" not in profile.warning_codes
            if not (is_noise and is_open_ended and attempts < _MOST_ATTEMPTS):
                return measured, profile
            attempts += 1
            measurement.restart()

    def seconds_due(self, profile: Profile, seconds: float, is_open_ended: bool) -> float:
        """For all passes together, or 0 to stop. One that the test has set is only confirmed."""
        if has_no_wall_time(profile) or profile.errors:
            return 0
        to_resolve = self._to_resolve(profile) if is_open_ended else 0
        passes, wanted = len(profile.passes), max(self._to_confirm(profile), to_resolve)
        # Where later passes are all throttled, a second would never come.
        is_unconfirmed = passes < 2 and wanted and not profile.throttled_rounds
        if is_open_ended:
            wanted = max(wanted, self._to_be_thorough(profile))
        has_room = profile.rounds < _MOST_ROUNDS if is_open_ended else passes < _MOST_FIXED_PASSES
        if is_unconfirmed or (has_room and seconds < wanted):
            return wanted
        if to_resolve > GLANCE_FOR_S:
            self._spent_in_vain += seconds
        return 0

    def _to_confirm(self, profile: Profile) -> float:
        """The seconds due before a time fails the test or replaces a stored one."""
        acted_on = {"regressed"}
        if self._policy.updating or "stale" in self._policy.fail_on:
            acted_on.add("improved")
        if "inconclusive" in self._policy.fail_on:
            acted_on.add("inconclusive")
        changed = [s for s in (*profile.slots, *profile.totals) if s.time_verdict in acted_on]
        exceeded = ("max_time", "exceeded") in ((b.measure, b.outcome) for b in profile.budgets)
        if not (changed or exceeded):
            return 0
        if any(verdict == "regressed" for _, verdict in count_verdicts(profile)):
            return RECORD_FOR_S  # There is a cause already.
        is_on_device = any(slot.clock == "device" for slot in changed) and not exceeded
        return CONFIRM_ON_DEVICE_FOR_S if is_on_device else CONFIRM_FOR_S

    def _to_be_thorough(self, profile: Profile) -> float:
        slots = (*profile.slots, *profile.totals)
        is_acceptable = self._policy.keeps_results and profile.failures and profile.test_passed
        may_be_stored = self._policy.updating or is_acceptable
        is_recorded = may_be_stored and any(is_recorded_afresh(profile, s) for s in slots)
        reasons = (
            (True, self._policy.least_seconds),
            (is_recorded, RECORD_FOR_S),
            (may_be_stored and profile.is_throttled, CONFIRM_FOR_S),
            ("inconclusive" in map(budget_check, profile.budgets), GLANCE_FOR_S),
            (any(slot.time_verdict == "improved" for slot in slots), GLANCE_FOR_S / 4),
        )
        return max(seconds for applies, seconds in reasons if applies)

    def _to_resolve(self, profile: Profile) -> float:
        """The seconds due to settle doubts: none once a slot is blamed for a regression."""
        policy = self._policy
        if not policy.fail_on & {*TIME_CHECK.values(), "inconclusive", "stale"}:
            return 0
        if any(slot.blamed for slot in profile.slots) and not policy.updating:
            return 0
        slots = (*profile.slots, *profile.totals)
        doubtful = list(filter(has_resolvable_doubt, slots))
        if not doubtful:
            return 0
        if self._spent_in_vain >= PATIENCE_S:
            return GLANCE_FOR_S / 2
        must_decide = "inconclusive" in policy.fail_on
        return RESOLVE_FOR_S if must_decide or any(map(_is_suspect, doubtful)) else GLANCE_FOR_S


def _is_suspect(slot: Slot) -> bool:
    """Whether it may be a real slowdown, which faults, sampling or the machine do not explain."""
    if slot.doubt == "slower_machine" and slot.time_ratio and slot.reference_ratio:
        return abs(log(slot.time_ratio / slot.reference_ratio)) > _SAME_SLOWDOWN
    if slot.doubt == "few_samples":
        return slowdown_s(slot) > 2 * (slot.sampling_error_s or 0)
    return slot.doubt not in ("page_faults", "busy_machine")
