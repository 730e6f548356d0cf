"""When a measurement has gone on for long enough."""

from math import log

from pytest_halprof.checks.accept import is_recorded_afresh
from pytest_halprof.checks.policy import Policy
from pytest_halprof.model.checks import TIME_CHECK, budget_check
from pytest_halprof.model.measured import has_no_wall_time
from pytest_halprof.model.results import Profile, Slot, has_resolvable_doubt, slowdown_s

# A busy neighbour changes a machine's speed for seconds at a time. A baseline should see it both
# ways, and a doubtful time gets the chance to be measured in a state that the baseline has seen.
RECORD_FOR_S = 4.0
GLANCE_FOR_S = 2.0
RESOLVE_FOR_S = 15.0
# A burst that the calibration does not feel can last some seconds, and must not fail a test.
CONFIRM_FOR_S = 6.0
# After a run has spent this on doubts that remained, the machine is not going to change.
PATIENCE_S = 60.0
# Passes grow longer and not fuller, so only a call of a few microseconds gets this far.
_MOST_ROUNDS = 4000
_MOST_FIXED_PASSES = 6
_SAME_SLOWDOWN = 0.1


class Stopping:
    """Decides whether to measure another pass. There is one for each process of a run."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._spent_in_vain = 0.0

    def needs_another_pass(self, profile: Profile, seconds: float, is_open_ended: bool) -> bool:
        """A pass whose length the test has set is repeated only to confirm."""
        if has_no_wall_time(profile) or profile.errors:
            return False
        to_resolve = self._to_resolve(profile) if is_open_ended else 0
        passes, wanted = len(profile.passes), max(self._to_confirm(profile), to_resolve)
        if passes < 2 and wanted:
            return True
        if is_open_ended:
            wanted = max(wanted, self._to_be_thorough(profile))
        has_room = profile.rounds < _MOST_ROUNDS if is_open_ended else passes < _MOST_FIXED_PASSES
        if has_room and seconds < wanted:
            return True
        if to_resolve > GLANCE_FOR_S:
            self._spent_in_vain += seconds
        return False

    def _to_confirm(self, profile: Profile) -> float:
        """The seconds due before a time fails the test or replaces a stored one."""
        acted_on = {"regressed"}
        if self._policy.updating or "stale" in self._policy.fail_on:
            acted_on.add("improved")
        if "inconclusive" in self._policy.fail_on:
            acted_on.add("inconclusive")
        is_over_budget = "time-budgets" in map(budget_check, profile.budgets)
        verdicts = {slot.time_verdict for slot in (*profile.slots, *profile.totals)}
        return CONFIRM_FOR_S if is_over_budget or acted_on & verdicts else 0

    def _to_be_thorough(self, profile: Profile) -> float:
        slots = (*profile.slots, *profile.totals)
        is_acceptable = self._policy.keeps_results and profile.failures and profile.test_passed
        may_be_stored = self._policy.updating or is_acceptable
        is_recorded = may_be_stored and any(is_recorded_afresh(profile, s) for s in slots)
        reasons = (
            (True, self._policy.least_seconds),
            (is_recorded, RECORD_FOR_S),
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
    return slot.doubt != "page_faults"
