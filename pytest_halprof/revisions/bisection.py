"""`halprof bisect`: the first commit that is worse than a good one, by measuring both."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pytest_halprof.errors import UsageError
from pytest_halprof.model.checks import DEFAULT, OWN, TIME_CHECK
from pytest_halprof.model.history import Commit
from pytest_halprof.model.measured import SlotKey
from pytest_halprof.model.results import Profile
from pytest_halprof.reports.standing import standing
from pytest_halprof.revisions.comparison import BUILD_HINT, Comparison, say
from pytest_halprof.revisions.git import checkout_around, commit_of, commits, is_clean_at
from pytest_halprof.revisions.git_bisect import GitBisect, Mark
from pytest_halprof.revisions.git_export import build_in, export
from pytest_halprof.revisions.revision import Revision
from pytest_halprof.revisions.scratch import scratch_folder
from pytest_halprof.text import counted, printable

_OF_TIMES = {*TIME_CHECK.values(), "first-call"}
_AGAINST_A_BASELINE = {*DEFAULT, *_OF_TIMES, "vanished"} - set(OWN)


def bisect(ref: str, arguments: Sequence[str], build: str | None) -> tuple[str, int]:
    checkout = checkout_around(Path.cwd())
    good, head = commit_of(checkout, ref), commit_of(checkout, "HEAD")
    if good == head or commits(checkout, "--max-count=1", good, "--not", head):
        raise UsageError(
            f"{ref} is not an ancestor of HEAD, so no commits lie between them. Name an older "
            "commit, such as their merge base, or compare the two with `halprof against`."
        )
    if not is_clean_at(checkout, head):
        say("warning: Only commits are measured, and not the working tree's changes.")
    with scratch_folder() as scratch:
        search = _Search(checkout, scratch, f"{ref} ({good[:12]})", good, arguments, build)
        return search.run(head)


class _Search:
    def __init__(
        self,
        checkout: Path,
        scratch: Path,
        name: str,
        good: str,
        arguments: Sequence[str],
        build: str | None,
    ) -> None:
        self._checkout, self._scratch, self._build = checkout, scratch, build
        self._name, self._good, self._arguments = name, good, arguments
        self._good_tree = scratch / "good" / (checkout.name or "root")
        self._first: Comparison | None = None
        """That of HEAD, whose settings hold for all commits."""
        self._counts_only: bool | None = None
        self._at_head: list[Profile] = []
        """What has regressed there. Only this is looked for in the other commits."""

    def run(self, head: str) -> tuple[str, int]:
        export(self._checkout, self._good, self._good_tree)
        build_in(self._good_tree, self._build, self._name)
        worst = self._first = self._compare(self._commit(head))
        self._at_head = [profile for profile in worst.profiles if _regressions(profile)]
        if not self._at_head:
            return self._without_regression(worst)
        self._counts_only = not any(_regressions(profile) & _OF_TIMES for profile in self._at_head)
        search = GitBisect(self._checkout, self._scratch / "repository", self._good, head)
        skipped: dict[str, str] = {}
        while commit := search.next_commit():
            say(f"{counted(len(search.suspects()), 'commit')} left")
            try:
                comparison = self._compare(self._commit(commit))
                mark, why = self._mark(comparison)
            except UsageError as error:
                mark, why = "skip", str(error)
            if mark == "bad":
                worst = comparison
            elif mark == "skip":
                skipped[commit] = why
            say(f"{commit[:12]}: {mark}. {why}".strip())
            search.mark(commit, mark)
        conclusion = map(printable, self._conclusion(search.suspects(), skipped))
        return "\n".join((worst.report()[0], "", *conclusion)), 1

    def _without_regression(self, comparison: Comparison) -> tuple[str, int]:
        text, status = comparison.report()
        if status or any(standing(profile) == "inconclusive" for profile in comparison.profiles):
            ending = (
                f"No test is clearly worse at HEAD than at {self._name}, but some failed or are "
                "inconclusive. Leave those out, or try again on a quieter machine."
            )
            return f"{text}\n\n{printable(ending)}", 2
        ending = f"No test is worse at HEAD than at {self._name}, so there is nothing to find."
        return f"{text}\n\n{printable(ending)}", 0

    def _conclusion(self, suspects: list[str], skipped: dict[str, str]) -> Iterator[str]:
        first = f"The first commit that is worse than {self._name}"
        yield f"{first}:" if len(suspects) == 1 else f"{first} is one of these:"
        for commit in suspects:
            yield f"  {self._commit(commit)}"
            if commit in skipped:
                yield f"    skipped: {skipped[commit]}"

    def _compare(self, commit: Commit) -> Comparison:
        say(f"measuring {commit}")
        with self._copy_of(commit) as tree:
            now = self._revision(commit.id[:12], tree, "now")
            before = self._revision(self._name, self._good_tree, "before")
            comparison = Comparison(now, before, is_quiet=True, like=self._first)
            comparison.measure({profile.id for profile in self._at_head} or None)
        return comparison

    def _revision(self, name: str, tree: Path, folder: str) -> Revision:
        places = self._checkout, tree, self._scratch / folder
        return Revision(
            name,
            *places,
            self._arguments,
            BUILD_HINT,
            checks_budgets=False,
            counts_only=self._counts_only,
        )

    @contextmanager
    def _copy_of(self, commit: Commit) -> Iterator[Path]:
        tree = self._scratch / commit.id[:12] / self._good_tree.name
        try:
            export(self._checkout, commit.id, tree)
            build_in(tree, self._build, commit.id[:12])
            yield tree
        finally:
            shutil.rmtree(tree.parent, ignore_errors=True)

    def _mark(self, comparison: Comparison) -> tuple[Mark, str]:
        compared = {(p.id, p.label): p for p in comparison.compared() if p.test_passed}
        pairs = [(at_head, compared.get((at_head.id, at_head.label))) for at_head in self._at_head]
        if any(here and _regressions(here) & _regressions(at_head) for at_head, here in pairs):
            return "bad", ""
        for at_head, here in pairs:
            if here is None or here.errors:
                return "skip", f"{at_head.id} fails there, or measures nothing."
            if _slots_with(at_head, "regressed") & _slots_with(here, "inconclusive"):
                return "skip", f"The times of {at_head.id} are inconclusive there."
        return "good", ""

    def _commit(self, commit: str) -> Commit:
        return commits(self._checkout, "--max-count=1", commit)[0]


def _regressions(profile: Profile) -> set[str]:
    return set(profile.failures) & _AGAINST_A_BASELINE


def _slots_with(profile: Profile, verdict: str) -> set[SlotKey]:
    return {slot.key for slot in (*profile.slots, *profile.totals) if slot.time_verdict == verdict}
