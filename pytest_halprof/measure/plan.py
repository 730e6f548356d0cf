"""How many rounds to run."""

from dataclasses import dataclass

FEWEST_ROUNDS = 5
MOST_ROUNDS = 200


@dataclass(frozen=True)
class Plan:
    rounds: int | None = None
    warmup_rounds: int = 3
    measure_for: float = 0.5

    @property
    def is_single_call(self) -> bool:
        return self.rounds == 1 and self.warmup_rounds == 0

    def next_batch(self, done: int, seconds_spent: float) -> int:
        """How many synced rounds to run next, each followed later by a wall round; 0 to stop.

        Strict alternation would put a copy on every other call always into a wall round.
        """
        if self.rounds is not None:
            return self.rounds - done
        if not done:
            return FEWEST_ROUNDS
        affordable = (self.measure_for - seconds_spent) * done / max(seconds_spent, 1e-9)
        return max(0, min(done, int(affordable), MOST_ROUNDS - done))
