"""The page, in a real browser."""

import re
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from pytest_halprof.reports.html import render_html
from runs import HOSTILE, SHOWN, many, regressed_run

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must fetch nothing and raise no complaint."""
    context, noticed = browser.new_context(offline=True), []

    def open_page(html):
        (path := tmp_path / "report.html").write_text(html, "utf-8")
        page = context.new_page()
        for event in ("request", "console", "pageerror", "dialog"):
            page.on(event, lambda what: noticed.append(getattr(what, "url", what)))
        page.goto(path.as_uri())
        assert noticed == [path.as_uri()]
        return page

    yield open_page
    context.close()


def test_it_shows_verdicts_both_times_and_both_distributions(scripted, halprof_command, show):
    regressed_run(scripted, "--halprof-html=report.html")
    html = (scripted.root / "report.html").read_text("utf-8")
    page = show(html)
    assert page.locator("summary .badge").all_inner_texts() == ["regressed", "unchanged"]
    assert "stray in stage: new, 1 copy of 4 B" in page.locator("pre").inner_text()
    row = page.locator("tr", has=page.get_by_text("stage", exact=True)).first
    assert row.inner_text().split()[:8] == [
        "stage",
        "20.0",
        "ms",
        "10.0",
        "ms",
        "1",
        "+100%",
        "regressed",
    ]
    bar, stored_bar, samples, stored = (
        row.locator(part).bounding_box()
        for part in ("i.now", "i.before", "path.now", "path.before")
    )
    assert bar["width"] == pytest.approx(2 * stored_bar["width"], rel=0.02)
    assert samples["x"] > stored["x"] + 50
    assert samples["y"] < stored["y"]
    halprof_command("show", "results.json", "--html=again.html")
    assert (scripted.root / "again.html").read_text("utf-8") == html


def luminance(colour):
    linear = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)[:3]]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_can_be_read_in_both_schemes_and_on_a_phone(scripted, show, scheme):
    page = show(render_html(regressed_run(scripted)[1]))
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 380, "height": 800})
    card = luminance(page.locator("details").first.evaluate("e => getComputedStyle(e).background"))
    assert (card < 0.1) == (scheme == "dark")
    for colour in set(
        page.locator("main *").evaluate_all("es => es.map(e => getComputedStyle(e).color)")
    ):
        darker, lighter = sorted((luminance(colour), card))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_names_stay_text(scripted, show):
    results = regressed_run(scripted, name=f"n{HOSTILE}")[1]
    tests = tuple(replace(test, id=HOSTILE, warnings=(HOSTILE,)) for test in results.tests)
    page = show(render_html(replace(results, tests=tests)))
    assert page.locator("script, a").count() == 0
    assert page.locator("summary .name").first.inner_text() == SHOWN
    assert f"n{SHOWN} in stage" in page.locator("pre").inner_text()


def test_of_500_tests_the_regressions_lead_and_the_rest_unfold(scripted, show):
    page = show(render_html(many(regressed_run(scripted)[1], 500, regressed=2)))
    opened = page.locator("details[open] summary .name")
    assert opened.all_inner_texts() == ["test_it.py::test_it[498]", "test_it.py::test_it[499]"]
    page.locator("summary").nth(2).click()
    assert page.locator("table").nth(2).is_visible()
