"""The report for a pull request, read by GitHub's own parser, and what GitHub Actions is told."""

import re
from html.parser import HTMLParser
from urllib.parse import unquote

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from msgspec.structs import replace

from pytest_halprof.reports.annotations import render_annotations
from pytest_halprof.reports.markdown import render_markdown
from runs import HOSTILE, SHOWN, many, regressed_run

OUR_TAGS = {"h2", "h3", "p", "pre", "code", "strong", "details", "summary"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.texts, self._open = set(), [], []
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.texts.append((tuple(self._open), data))

    def within(self, *tags):
        return [text for above, text in self.texts if above[-len(tags) :] == tags]


@pytest.fixture
def github(scripted, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(scripted.root.parent))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(scripted.root / "summary.md"))
    return scripted.root / "summary.md"


def commands(lines):
    """As the runner finds them."""
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


def test_regressions_come_first_and_show_draws_the_same(scripted, halprof_command):
    regressed_run(scripted, "--halprof-markdown=report.md")
    text = (scripted.root / "report.md").read_text()
    page = Page(text)
    assert page.within("h2") == ["halprof: 1 of 2 failed or regressed"]
    assert page.within("h3", "code") == ["test_it.py::test_it"]
    assert "stray in stage: new, 1 copy of 4 B, at test_it.py:10" in page.within("pre", "code")[1]
    assert page.within("td", "code")[-2:] == ["test_it.py::test_it", "test_fine.py::test_it"]
    assert "regressed: 2.0x slower" in page.within("td", "strong")
    assert halprof_command("show", "results.json", "--markdown=again.md")[0] == 0
    assert (scripted.root / "again.md").read_text() == text


@pytest.mark.parametrize("name", [HOSTILE, "a\\|b\\", "`", "</details>~~x~~"])
def test_names_stay_text(scripted, name):
    results = regressed_run(scripted, name=f"n{name}")[1]
    tests = tuple(replace(test, id=name, machine=name, devices=(name,)) for test in results.tests)
    page = Page(render_markdown(replace(results, tests=tests, crashed=(name,))))
    shown = SHOWN if name == HOSTILE else name
    assert page.tags <= OUR_TAGS
    assert page.within("h3", "code") == [shown]
    assert page.within("td", "code")[-2:] == [shown, shown]
    assert f"n{shown}" in page.within("td", "code")
    assert not any("@me" in text for above, text in page.texts if "code" not in above)


@pytest.mark.parametrize("regressed", [3, 5000])
def test_a_large_run_fits_a_comment_and_says_what_is_left_out(scripted, regressed):
    results = many(regressed_run(scripted)[1], 5000, regressed)
    tests = (replace(t, errors=(f"Cause of {t.id}",)) if t.failures else t for t in results.tests)
    text = render_markdown(replace(results, tests=tuple(tests)))
    page = Page(text)
    assert 30_000 < len(text.encode()) < 65_536
    assert page.within("h3", "code")[0] == f"test_it.py::test_it[{5000 - regressed}]"
    assert re.search(r"There is no room for 4,\d+ more", text)
    assert ("no room for the details" in text) == (regressed > 3)


def test_it_leads_with_what_changed_and_groups_the_tests_of_one_cause(scripted):
    results = many(regressed_run(scripted)[1], 40, regressed=30)
    other = replace(results.tests[0], test_passed=False)
    text = render_markdown(replace(results, tests=(other, *results.tests[1:])))
    assert text.split("\n\n")[1].splitlines()[2:] == [
        "| ` More copying to host than the baseline ` | ` 2 copies and 1,028 B, against 1 and "
        "1,024 B ` | ` in stage (test_it.py:10) ` | ` test_it.py::test_it[10] ` and 29 more |",
        "| ` The test itself did not pass. ` |  |  | ` test_it.py::test_it[0] ` |",
    ]
    assert Page(text).within("h3", "code") == ["test_it.py::test_it[10]", "test_it.py::test_it[0]"]
    assert "For the same cause: ` test_it.py::test_it[11] `, " in text


@pytest.mark.parametrize(
    ("change", "heading"),
    [
        (lambda run: replace(run, tests=()), "nothing was profiled"),
        (lambda run: replace(run, tests=run.tests[:1]), "no regression"),
        (lambda run: replace(run, tests=run.tests[:1], finished=False), "the run is incomplete"),
        (
            lambda run: replace(run, tests=(replace(run.tests[0], baseline="none"),)),
            "no baseline to compare with",
        ),
    ],
)
def test_the_heading_claims_no_more_than_was_checked(scripted, change, heading):
    assert render_markdown(change(regressed_run(scripted)[1])).startswith(
        f"## halprof: {heading}\n"
    )


def test_github_gets_the_summary_and_an_annotation_at_the_offending_line(scripted, github):
    result, results = regressed_run(scripted)
    copy, func = commands(result.outlines)
    place = f"::error file={scripted.root.name}/test_it.py"
    assert copy.startswith(
        f"{place},line=10,title=halprof%3A test_it.py%3A%3Atest_it::More copying"
    )
    assert func.startswith(f"{place},line=7,")
    assert "(+100%25)" in func
    assert github.read_text().endswith(render_markdown(results))


def test_a_name_cannot_give_github_a_command(scripted, github):
    result, results = regressed_run(scripted, name=f"::warning::{HOSTILE}")
    assert [line[:13] for line in commands(result.outlines)] == ["::error file="] * 2
    (line, _) = render_annotations(
        replace(results, tests=(replace(results.tests[1], id=HOSTILE),)), "."
    )
    properties, message = line.removeprefix("::error ").split("::", 1)
    assert [part.partition("=")[0] for part in properties.split(",")] == ["file", "line", "title"]
    assert line.isprintable()
    assert SHOWN in message.replace("%0A", "\n").replace("%25", "%")


@pytest.mark.parametrize("buffers", [1, 8])
def test_an_annotation_fits_githubs_limit_and_ends_with_the_accept_command(
    scripted, github, buffers
):
    scripted.pipeline()
    scripted.update("--halprof-machine=ci")
    round_trips = f"""for number in range({buffers}):
        name = "\\N{{GRINNING FACE}}" * 190 + str(number)
        cl_array.to_device(queue, H.name(H.name(data[:1], name).get(), name))"""
    scripted.pipeline(extra=round_trips, before="global H; H = halprof")
    line, *_ = commands(scripted.check("--halprof-machine=ci").outlines)
    message = unquote(line.split("::", 2)[2])
    assert message.startswith("More copying")
    assert len(message.encode("utf-16-le")) // 2 <= 4096
    assert ("The log has the rest" in message) == (buffers == 8)
    assert message.endswith(": halprof update --halprof-machine=ci test_it.py::test_it")


def test_a_failure_with_no_line_of_its_own_points_at_the_test(scripted, github):
    scripted.pipeline()
    (line,) = commands(scripted.check("--halprof-strict").outlines)
    assert f"line={scripted.line_of('def test_it').partition(':')[2]}," in line


def test_the_ini_key_turns_it_off_and_show_can_do_it_later(scripted, github, halprof_command):
    scripted.pytester.makeini("[pytest]\nhalprof_github = false")
    assert not commands(regressed_run(scripted)[0].outlines)
    assert not github.exists()
    assert len(commands(halprof_command("show", "results.json", "--github")[1].split("\n"))) == 2
    assert "regressed" in github.read_text()


def test_a_summary_that_cannot_be_written_fails_nothing(scripted, github):
    github.mkdir()
    scripted.pipeline()
    result = scripted.check()
    assert (result.ret, "No job summary was written" in result.stdout.str()) == (0, True)
