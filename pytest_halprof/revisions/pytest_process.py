"""The child process of a comparison: pytest, on one revision's code, with no baseline."""

import sys
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from pytest_halprof.errors import UsageError
from pytest_halprof.installation import plugin_arguments
from pytest_halprof.model.checks import OWN
from pytest_halprof.model.names import split_test_id
from pytest_halprof.pytest_run.project import project_root, stable_id
from pytest_halprof.pytest_run.settings import ADJUST_SETTINGS, Settings
from pytest_halprof.reports.files import ReportFiles
from pytest_halprof.revisions.own_code import OwnCode
from pytest_halprof.revisions.revision import REPLY, RESULTS, Reply, Request

# Long enough to be worth a process, and short enough for the machine to stay much the same.
_LEAST_SECONDS = 0.6


class RevisionPlugin:
    def __init__(self, request: Request) -> None:
        self.reply: Reply | None = None
        self._request, self._scratch = request, Path(request.scratch)

    def pytest_addoption(
        self, parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager
    ) -> None:
        if not pluginmanager.has_plugin("cacheprovider"):
            parser.addini("cache_dir", "set by `halprof against`, and unused")

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        config.stash[ADJUST_SETTINGS] = lambda settings: self._adjusted(config, settings)
        # Workers would disturb each other, and would import whatever is installed.
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses = 0
        if self._request.tests is not None:
            # The first run has written any report, and no later one may stop at a failure.
            config.option.xmlpath, config.option.maxfail = None, 0
            for name in ("benchmark_json", "benchmark_save", "benchmark_autosave"):
                if hasattr(config.option, name):
                    setattr(config.option, name, None)
        return (yield)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config, tests = session.config, self._request.tests
        if tests is not None and not config.getoption("pyargs"):
            # The arguments may name a test or a file that this revision lacks.
            files = (project_root(config) / split_test_id(test)[0] for test in tests)
            config.args = [str(file) for file in dict.fromkeys(files) if file.exists()]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if self._request.tests is not None:
            root, wanted = project_root(config), set(self._request.tests)
            items[:] = [item for item in items if stable_id(item, root) in wanted]

    def _adjusted(self, config: pytest.Config, settings: Settings) -> Settings:
        policy = replace(settings.policy, checks_budgets=self._request.checks_budgets)
        if (counts_only := self._request.counts_only) not in (None, policy.counts_only):
            policy = replace(policy, counts_only=bool(counts_only), shows_times=not counts_only)
        if policy.updating:
            raise UsageError("This command uses no baseline. Leave out --halprof-update.")
        settings.reports.check(settings.folder)
        self.reply = Reply(
            root=str(settings.root),
            fail_on=sorted(policy.fail_on),
            counts_only=policy.counts_only,
            reports=settings.reports,
            github=settings.github,
            in_full=config.getoption("verbose") > 0,
        )
        return replace(
            settings,
            folder=self._scratch / "no-baselines",
            reports=ReportFiles(json=str(self._scratch / RESULTS)),
            github=False,
            always_reruns=self._request.always_reruns,
            policy=replace(
                policy,
                # `empty` is for the comparison to judge: a revision may get only skipped tests.
                fail_on=policy.fail_on & (set(OWN) - {"empty"}),
                least_seconds=0 if policy.counts_only else _LEAST_SECONDS,
            ),
        )


def main() -> int:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    sys.path[:0] = request.search_path
    own_code, plugin = OwnCode(Path(request.checkout), Path(request.tree)), RevisionPlugin(request)
    own_code.install()
    options = ["--halprof", "-o", f"cache_dir={request.scratch}/cache", "--no-header"]
    if request.tree != request.checkout:
        options.append("--continue-on-collection-errors")
    # Ours come first, since the user's may have a `--`.
    status = pytest.main([*plugin_arguments(), *options, *request.arguments], plugins=[plugin])
    if plugin.reply is not None:
        plugin.reply.foreign = sorted(own_code.foreign_modules())
        Path(request.scratch, REPLY).write_bytes(msgspec.json.encode(plugin.reply))
    return int(status)


if __name__ == "__main__":
    raise SystemExit(main())
