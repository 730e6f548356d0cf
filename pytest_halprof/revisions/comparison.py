"""`halprof against`: a git ref and the working tree, measured in alternating processes."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_halprof.checks.accept import as_baseline
from pytest_halprof.checks.counting.judge import needs_rerun
from pytest_halprof.checks.policy import Policy
from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.figures import Figures
from pytest_halprof.model.measured import has_no_wall_time
from pytest_halprof.model.results import Profile, has_resolvable_doubt
from pytest_halprof.reports.files import ReportFiles
from pytest_halprof.reports.lines import title
from pytest_halprof.reports.view import View
from pytest_halprof.revisions.git import checkout_around, commit_of, is_clean_at
from pytest_halprof.revisions.git_export import build_in, export
from pytest_halprof.revisions.pooling import evaluate_runs
from pytest_halprof.revisions.revision import Reply, Revision, RevisionError, Run
from pytest_halprof.revisions.scratch import scratch_folder
from pytest_halprof.text import counted, printable, printable_lines

# A whole process can be slow, so no verdict rests on one.
FEWEST_PAIRS, CONFIRMING_PAIRS, MOST_PAIRS = 2, 4, 12
_THROTTLED = "The GPU was throttled while {} ran, so nothing was compared. Let it cool."
BUILD_HINT = "Its copy holds only what git tracks: make anything else with --build=COMMAND."

_Key = tuple[str, str | None]


def against(ref: str, arguments: Sequence[str], build: str | None) -> tuple[str, int]:
    checkout = checkout_around(Path.cwd())
    commit = commit_of(checkout, ref)
    name = f"{ref} ({commit[:12]})"
    if is_clean_at(checkout, commit):
        say(f"warning: The working tree is {name}, so it is compared with itself.")
    with scratch_folder() as scratch:
        tree = scratch / "ref" / (checkout.name or "root")
        export(checkout, commit, tree)
        build_in(tree, build, "the ref")
        comparison = Comparison(
            Revision("the working tree", checkout, checkout, scratch / "now", arguments),
            Revision(name, checkout, tree, scratch / "before", arguments, BUILD_HINT),
        )
        comparison.measure()
        return comparison.report()


def say(text: str) -> None:
    print(f"halprof: {printable(text)}", file=sys.stderr)


class Comparison:
    def __init__(
        self,
        now: Revision,
        before: Revision,
        is_quiet: bool = False,
        like: "Comparison | None" = None,
    ) -> None:
        """With `like`, the checks and tolerances are that comparison's, and not those of `now`."""
        self._now, self._before, self._is_quiet, self._like = now, before, is_quiet, like
        self._runs: dict[str, list[Run]] = {now.name: [], before.name: []}
        self._judged: dict[_Key, Profile] = {}
        self._reruns: dict[_Key, Figures | None] = {}

    @property
    def profiles(self) -> list[Profile]:
        return list(self._judged.values())

    def compared(self) -> list[Profile]:
        uncompared = set(self._uncompared())
        return [profile for key, profile in self._judged.items() if key not in uncompared]

    def measure(self, only: set[str] | None = None) -> None:
        first = self._run(self._now, only)
        if not first.results.tests:
            raise RevisionError(f"No test of {self._now.name} measured anything.", first.output)
        self._view().files.check()
        self._fix_root(first.reply)
        self._before.counts_only = first.reply.counts_only
        undecided = {profile.id for profile in first.results.tests}
        for pair in range(1, MOST_PAIRS + 1):
            # Now, before, before, now, now...: a steady drift then favours neither.
            revisions = (self._now, self._before) if pair % 2 else (self._before, self._now)
            for revision in revisions[pair == 1 :]:
                self._run(revision, undecided)
            self._judge(undecided)
            if pair == 1 and (risen := {p.id for p in self._judged.values() if needs_rerun(p)}):
                self._say("counting again what a cold cache may have raised")
                tests = self._now.run(risen, always_reruns=True).results.tests
                self._reruns = {(test.id, test.label): test.rerun for test in tests}
                self._judge(risen)
            undecided = {p.id for p in self._judged.values() if _needs_more(p, pair)} & undecided
            if not undecided:
                break
        if len(self._uncompared()) == len(self._judged):
            runs = self._runs[self._before.name]
            if any(test.is_throttled for run in runs for test in run.results.tests):
                raise RevisionError(_THROTTLED.format(self._before.name), runs[0].output)
            raise RevisionError(
                f"{self._before.name} measured none of these tests, so nothing was compared. "
                + BUILD_HINT,
                self._runs[self._before.name][0].output,
            )

    def report(self) -> tuple[str, int]:
        first = self._runs[self._now.name][0]
        results = replace(first.results, tests=tuple(self._judged.values()))
        text, status = self._view().conclude(results, self._policy(), list(self._remarks()))
        failures = [
            printable_lines(run.output)
            for revision in (self._before, self._now)
            for run in self._failed(revision)
        ]
        # A test that is new may go uncompared. One that broke in the copy of the ref may not.
        is_incomplete = self._failed(self._before) and self._uncompared()
        status = max(status, len(self._failed(self._now))) or (2 if is_incomplete else 0)
        return "\n\n".join((*failures, text)), status

    def _view(self) -> View:
        if self._like:
            return self._like._view()
        reply, in_checkout = self._settings(), self._now.in_checkout
        files = ReportFiles(**{name: in_checkout(p) for name, p in reply.reports.paths.items()})
        return View(files, reply.in_full, Path(in_checkout(reply.root)) if reply.github else None)

    def _settings(self) -> Reply:
        return self._runs[self._now.name][0].reply

    def _run(self, revision: Revision, tests: set[str] | None) -> Run:
        runs = self._runs[revision.name]
        self._say(f"measuring {revision.name}, run {len(runs) + 1}")
        runs.append(revision.run(tests))
        return runs[-1]

    def _say(self, text: str) -> None:
        if not self._is_quiet:
            say(text)

    def _fix_root(self, reply: Reply) -> None:
        """Test ids are relative to the root, which a new or untracked ini file could move."""
        theirs = self._now.in_checkout(reply.root)
        root = self._before.moved(theirs)
        fixed = [f"--rootdir={root}"] if root != theirs and Path(root).is_dir() else []
        self._before.arguments = [*fixed, *self._before.arguments]

    def _judge(self, tests: set[str]) -> None:
        before, policy = self._profiles(self._before, tests), self._policy()
        for key, runs in self._profiles(self._now, tests).items():
            entries, machine = [], runs[0].machine
            if self._like and (model := self._like._judged.get(key)):
                runs[:] = (replace(run, tolerance=model.tolerance) for run in runs)
            if key in before and not any(run.errors for run in before[key]):
                # The two revisions' settings may name this machine differently.
                entries.append(as_baseline(evaluate_runs(before[key], (), policy, machine=machine)))
            self._judged[key] = evaluate_runs(
                runs, entries, policy, machine=machine, rerun=self._reruns.get(key)
            )

    def _profiles(self, revision: Revision, tests: set[str]) -> dict[_Key, list[Profile]]:
        profiles: dict[_Key, list[Profile]] = {}
        for run in self._runs[revision.name]:
            for profile in run.results.tests:
                if profile.id in tests:
                    profiles.setdefault((profile.id, profile.label), []).append(profile)
        return profiles

    def _policy(self) -> Policy:
        fail_on = frozenset((self._like or self)._settings().fail_on)
        muted = ("stale-baseline",)  # There is no stored one.
        return Policy(fail_on, muted=muted, counts_only=self._settings().counts_only)

    def _uncompared(self) -> list[_Key]:
        """The tests for which the ref gave nothing to compare with, or no times."""
        of_counts = {count.check for count in COUNTS.values()}
        return [
            key
            for key, test in self._judged.items()
            if self._policy().is_missing(test)
            and not (test.vanished or set(test.failures) & of_counts)
        ]

    def _failed(self, revision: Revision) -> list[Run]:
        return [run for run in self._runs[revision.name] if run.has_failed][:1]

    def _remarks(self) -> Iterator[str]:
        pairs = counted(len(self._runs[self._before.name]), "pair")
        yield f"The baseline is {self._before.name}, measured in {pairs} of processes."
        yield from (f"  not measured there: {title(*key)}" for key in self._uncompared())
        for revision in (self._before, self._now):
            if self._failed(revision):
                yield f"Tests failed in {revision.name}, as shown above. {revision.remedy}".strip()


def _needs_more(profile: Profile, pairs: int) -> bool:
    if profile.baseline != "times" or has_no_wall_time(profile) or not profile.test_passed:
        return False
    slots = (*profile.slots, *profile.totals)
    has_cause = any(slot.blamed for slot in slots)
    if not has_cause and any(map(has_resolvable_doubt, slots)):
        return True
    has_changed = any(slot.time_verdict in ("regressed", "improved") for slot in slots)
    return pairs < (CONFIRMING_PAIRS if has_changed else FEWEST_PAIRS)
