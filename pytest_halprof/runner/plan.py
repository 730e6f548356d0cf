"""How many calls to count, and how many rounds to run."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

__tracebackhide__ = True

FEWEST_ROUNDS = 5
MOST_ROUNDS = 200
FIRST_CALLS = 3
COUNTED_CALLS, _FEWEST_COUNTED_CALLS = 20, 5
_COUNT_FOR_S = 10
_SHORTEST_PASS_S = 0.1
_MOST_SKIPPED_CALLS = 100

_BLOCK_NS, _MOST_BLOCK_CALLS = 15_000_000, 50
# A GPU that was idle raises its clocks in steps, and times seem settled on each.
WARM_FOR_NS = 200_000_000
_STILL_FALLING = 0.95
_MOST_BLOCKS, _SETTLE_FOR_NS = 30, 2_000_000_000


@dataclass(frozen=True)
class Plan:
    rounds: int | None = None
    warmup_rounds: int | None = None
    measure_for: float | None = None
    cold_cache: bool = False
    takes_times: bool = True
    """If not, and `rounds` is not set, the first and the counted calls are all."""
    times_fixed_rounds: bool = True
    """If not, `rounds` leads to as many calls as ever, but they are only counted."""
    stored_calls: int | None = None
    """How many calls were counted for the baseline."""
    may_count_fewer: bool = False
    """Only an update may choose by the clock, since it stores its choice."""

    @property
    def is_single_call(self) -> bool:
        return self.rounds == 1 and self.warmup_rounds == 0

    @property
    def is_open_ended(self) -> bool:
        """Whether the user has left it to us how long to measure."""
        return self.rounds is None and self.measure_for is None

    @property
    def warmups(self) -> int | None:
        """None: until the times settle. Whoever sets `rounds` may be counting the calls."""
        if self.warmup_rounds is None and self.rounds is not None:
            return FIRST_CALLS
        return self.warmup_rounds

    def counted_calls(self, call_s: float) -> int:
        """Where `rounds` is not set. `call_s` is the time of the quickest first call."""
        stored = self.stored_calls or 0
        is_usable = _FEWEST_COUNTED_CALLS <= stored <= COUNTED_CALLS
        affordable = int(_COUNT_FOR_S / max(call_s, 1e-9))
        if not self.may_count_fewer:
            return stored if is_usable else COUNTED_CALLS
        # With a margin, so that updates on machines of different speeds agree.
        if is_usable and affordable < 4 * COUNTED_CALLS:
            return stored
        return min(max(affordable, _FEWEST_COUNTED_CALLS), COUNTED_CALLS)

    def next_batch(self, done: int, seconds_spent: float, pass_s: float) -> int:
        """How many synced rounds to run next, each followed later by a wall round; 0 to stop.

        `done` and `seconds_spent` are of this pass, which is to last `pass_s`.
        Strict alternation would put a copy on every other call always into a wall round.
        """
        if self.rounds is not None:
            return self.rounds - done
        if not done:
            return FEWEST_ROUNDS
        left = pass_s - seconds_spent
        affordable = left * done / max(seconds_spent, 1e-9)
        return max(0, min(done, int(affordable), MOST_ROUNDS - done))

    def pace(self, seconds_before: float, pass_s: float) -> float:
        """The seconds that each round of a short call stands for, so that the pass lasts its time.

        Back to back, they would all meet one state of the machine. A first verdict does not wait.
        """
        if self.rounds is not None or (self.is_open_ended and not seconds_before):
            return 0
        return pass_s / (2 * MOST_ROUNDS)

    def pass_seconds(self, seconds_before: float, seconds_due: float) -> float:
        """`seconds_due` are for all passes together."""
        if self.measure_for is not None:
            return self.measure_for
        return max(_SHORTEST_PASS_S, min(seconds_before / 2, seconds_due - seconds_before))


class Pacer:
    """Fills the time between a pass's rounds with calls, since a pause would cool the device."""

    def __init__(self, clock: Callable[[], int], pace_s: float) -> None:
        self._clock, self._pace_ns = clock, pace_s * 1e9
        self._due_ns: float = clock()

    def wait(self, skipped_call: Callable[[], None]) -> None:
        for _ in range(_MOST_SKIPPED_CALLS):
            if (now := self._clock()) >= self._due_ns:
                break
            skipped_call()
            if self._clock() == now:  # A clock that stands still.
                break
        self._due_ns += self._pace_ns


def settle(timed_call: Callable[[], tuple[int, int]], warm_ns: int = WARM_FOR_NS) -> bool:
    """Calls in blocks, until one is no faster than those before. Returns whether that came.

    `timed_call` returns the nanoseconds of the call, and those with its setup and teardown.
    The device has been busy for `warm_ns` so far.
    """
    while warm_ns < WARM_FOR_NS and (took := timed_call()[1]):
        warm_ns += took
    blocks: list[float] = []
    spent = 0
    while len(blocks) < _MOST_BLOCKS:
        calls = [timed_call()]
        while sum(whole for _, whole in calls) < _BLOCK_NS and len(calls) < _MOST_BLOCK_CALLS:
            calls.append(timed_call())
        blocks.append(median(call for call, _ in calls))
        if len(blocks) > 1 and blocks[-1] >= _STILL_FALLING * min(blocks[:-1]):
            return True
        # The first block compiles, so it is not counted, and the second is always faster.
        spent += sum(whole for _, whole in calls) if len(blocks) > 1 else 0
        if len(blocks) > 2 and spent >= _SETTLE_FOR_NS:
            break
    return False
