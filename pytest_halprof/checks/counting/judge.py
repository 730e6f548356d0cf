"""Gives each count its verdict, in all and in each region."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import get_args

from pytest_halprof.checks.counting.blame import Blame
from pytest_halprof.checks.counting.stored import stored_figures
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.call_paths import compared_calls, figures_of
from pytest_halprof.model.counts import COUNTS, OF_COPIES, Count
from pytest_halprof.model.figures import ByCount, Figure, Varying, highest, summed
from pytest_halprof.model.measured import Measured, has_uncounted_copies
from pytest_halprof.model.results import CountChange, Move, Profile, Verdict

_MOST_OPS = 3
_THREADED = (
    "Other threads allocate device memory, so the peak and the allocations depend on how they "
    "interleave, and a rise is inconclusive. Set a budget on them."
)


def verdict_of(now: int, stored: int, threshold: float = 0) -> Verdict:
    if now - stored > stored * threshold:
        return "regressed"
    return "improved" if stored - now > now * threshold else "unchanged"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=get_args(Verdict).index, default="new")


def depends_on_caches(measured: Measured, name: str) -> bool:
    """Whether a count can be higher only because no earlier test has filled a cache or a pool."""
    is_cold = not measured.first_calls and COUNTS[name].check in ("compiles", "memory")
    calls_differ = any(len(set(measured.count_series.get(n, ()))) > 1 for n in (name, "peak_bytes"))
    is_growing_pool = name == "allocations" and calls_differ
    return measured.is_whole_test or is_cold or is_growing_pool or name == "first_compiles"


def depends_on_threads(measured: Measured, name: str) -> bool:
    return measured.allocates_on_threads and COUNTS[name].check == "memory"


def needs_rerun(profile: Profile) -> bool:
    risen = (
        change
        for change in profile.count_changes
        if change.verdict in ("regressed", "inconclusive")
        or (change.verdict == "gone" and profile.is_whole_test)
    )
    return any(depends_on_caches(profile, change.count) for change in risen)


class CountJudge:
    def __init__(self, measured: Measured, entry: Entry | None) -> None:
        self._measured, self._calls = measured, entry.calls if entry else None
        self._stored = stored_figures(entry, measured.device_kind)
        if has_uncounted_copies(measured) or not measured.backends:
            self._stored = stored_figures(None, "")
        # Without a baseline nothing is compared, and the paths need not be named.
        self._now = figures_of(measured, self._calls) if self._stored.counts else None
        self._blame = Blame(measured, self._stored, self._calls)
        self.baseline = {name: highest(figure) for name, figure in self._stored.counts.items()}
        self.excused: list[str] = []
        """The counts whose rise a second run did not repeat."""
        self.changes = tuple(self._changes())
        if ("op_bytes", "regressed") not in ((c.count, c.verdict) for c in self.changes):
            self.changes += tuple(islice(self._wider_ops(), _MOST_OPS))
        observed = (name for name in COUNTS if measured.counts.get(name) is not None)
        self.verdicts: dict[str, Verdict] = {
            name: "unchanged" if name in self.baseline else "new" for name in observed
        }
        self.verdicts |= {c.count: c.verdict for c in self.changes if c.region is None}

    def warnings(self) -> Iterator[tuple[str, str]]:
        """What the verdicts leave ungated."""
        measured = self._measured
        if self.excused:
            words = ", ".join(COUNTS[name].words for name in dict.fromkeys(self.excused))
            yield (
                f"A rise that a second run did not repeat is taken for a cold cache: {words}.",
                "cache-fill",
            )
        if measured.allocates_on_threads and any(c.verdict == "inconclusive" for c in self.changes):
            yield _THREADED, "threaded-memory"
        changed = sorted(measured.regions.keys() ^ self._stored.regions.keys())
        if changed and self._calls and self._now:
            names = ", ".join(changed)
            yield f"Regions that are new or gone wait for an update: {names}.", "region-changed"

    def baseline_paths(self) -> dict[str, ByCount]:
        """Of the counts that have changed."""
        changed = {change.count for change in self.changes}
        paths = self._stored.paths.items() if changed else ()
        rows = ((path, {n: f for n, f in row.items() if n in changed}) for path, row in paths)
        return {path: row for path, row in rows if row}

    def moves(self) -> Iterator[Move]:
        changed = {change.count for change in self.changes}
        for name, figure in self._now.counts.items() if self._now else ():
            is_equal = name not in changed and figure == self._stored.counts.get(name)
            if self._now and is_equal and COUNTS[name].unit == "number":
                yield from self._blame.moves(name, self._now)

    def _changes(self) -> Iterator[CountChange]:
        now, stored = self._now, self._stored
        if now is None:
            return
        for name, count in COUNTS.items():
            before, figure = stored.counts.get(name), now.counts.get(name)
            if before is not None and figure is not None:
                yield from self._change(count, None, figure, before)
            elif before is not None and self._is_gone(count, before):
                yield CountChange(name, None, "gone", None, before, 1)
            for region, counts in now.regions.items():
                if name in counts and name in stored.regions.get(region, ()):
                    yield from self._change(
                        count, region, counts[name], stored.regions[region][name]
                    )

    def _wider_ops(self) -> Iterator[CountChange]:
        """The total can hide these: a lost autocast also saves the casts."""
        for op, figure, before, cause in self._blame.widened() if self._now else ():
            if (
                verdict_of(highest(figure), highest(before), COUNTS["op_bytes"].threshold)
                == "regressed"
            ):
                calls = compared_calls(self._measured, "op_bytes", self._calls)
                yield CountChange("op_bytes", op, "regressed", figure, before, calls, (cause,))

    def _is_gone(self, count: Count, before: Figure) -> bool:
        """Of a count that was not observed. Not if a second run has seen it unchanged."""
        if not self._measured.counted_calls or count.name in OF_COPIES:
            return False
        again = self._measured.rerun.counts.get(count.name) if self._measured.rerun else None
        return again is None or self._verdict(count, again, before, 1) == "regressed"

    def _change(
        self, count: Count, region: str | None, figure: Figure, before: Figure
    ) -> Iterator[CountChange]:
        name, measured = count.name, self._measured
        calls = compared_calls(measured, name, self._calls)
        verdict = self._verdict(count, figure, before, calls)
        if verdict == "regressed" and self._is_excused(count, region, figure, before, calls):
            self.excused.append(name)
            return
        if verdict == "regressed" and self._is_doubtful(name, before):
            verdict = "inconclusive"
        elif verdict == "improved" and depends_on_threads(measured, name) and name != "kept_bytes":
            return
        if verdict != "unchanged":
            causes = self._blame.causes(name, region) if verdict == "regressed" else ()
            yield CountChange(name, region, verdict, figure, before, calls, causes)

    def _verdict(self, count: Count, figure: Figure, before: Figure, calls: int) -> Verdict:
        pairs = [(highest(figure), highest(before))]
        counted = self._measured.counted_calls
        if self._calls and counted and (counted >= self._calls or not isinstance(before, Varying)):
            pairs.append((summed(figure, calls), summed(before, calls)))
        verdict = worst(verdict_of(*pair, count.threshold) for pair in pairs)
        match count.name, verdict:
            case "graphs", "improved" if self._has_stopped_calling_graphs(figure, before):
                return "regressed"
            case "first_compiles", "improved":
                return "unchanged"  # An earlier test may have compiled the rest.
        return verdict

    def _is_excused(
        self, count: Count, region: str | None, figure: Figure, before: Figure, calls: int
    ) -> bool:
        measured, name = self._measured, count.name
        if measured.rerun is None or not depends_on_caches(measured, name):
            return False
        if isinstance(figure, Varying) and region is None and name in measured.rerun.counts:
            return self._verdict(count, measured.rerun.counts[name], before, calls) != "regressed"
        lasting = self._without_cache_fills(count, region, highest(figure))
        is_back = verdict_of(lasting, highest(before), count.threshold) != "regressed"
        return is_back and highest(figure) > highest(before)

    def _is_doubtful(self, name: str, before: Figure) -> bool:
        measured = self._measured
        if depends_on_threads(measured, name):
            # A worker may drop its last job late, but only a leak shows in every call.
            return name != "kept_bytes" or min(measured.count_series[name]) <= highest(before)
        # Memory that grows needs new blocks, unless earlier tests left some in the pool.
        return name == "allocations" and bool(measured.counts.get("kept_bytes"))

    def _has_stopped_calling_graphs(self, figure: Figure, before: Figure) -> bool:
        """Compiled code has fallen back to eager: from the start, or after too many recompiles."""
        last = self._measured.count_series.get("graphs", (1,))[-1]
        return not highest(figure) or not (last or isinstance(before, Varying))

    def _without_cache_fills(self, count: Count, region: str | None, figure: int) -> int:
        """Less the excess that a second run did not repeat.

        Path by path, since a cache fill that the baseline holds too must not offset a regression.
        """
        name, now, again = count.name, self._now, self._measured.rerun
        if now is None or again is None or name not in again.counts:
            return figure
        if region is not None:
            return min(figure, highest(again.regions.get(region, {}).get(name, 0)))
        if name in ("peak_bytes", "kept_bytes"):  # Their parts do not add up.
            return min(figure, highest(again.counts[name]))
        for path, counts in now.paths.items():
            others = (highest(f.paths.get(path, {}).get(name, 0)) for f in (again, self._stored))
            figure -= max(highest(counts.get(name, 0)) - max(others), 0)
        return figure
