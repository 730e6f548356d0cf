"""The page, in a real browser."""

import re
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from pytest_halprof import Profiler
from pytest_halprof.model.history import Change, Commit, History, HistoryOfTest, Metric
from pytest_halprof.reports.html.history_page import render_history_page
from pytest_halprof.reports.html.report_page import render_html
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

    path = tmp_path / "report.html"

    def open_page(html):
        path.write_text(html, "utf-8")
        page = context.new_page()
        for event in ("request", "console", "pageerror", "dialog"):
            page.on(event, lambda what: noticed.append(getattr(what, "url", what)))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert noticed == [path.as_uri()]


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
        "regressed:",
        "2.0x",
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
        page.locator("main *:not(.flames *, canvas)").evaluate_all(
            "es => es.map(e => getComputedStyle(e).color)"
        )
    ):
        darker, lighter = sorted((luminance(colour), card))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_names_stay_text(scripted, show):
    name = f"n{HOSTILE}</noscript></script><!--"
    results = regressed_run(scripted, name=name)[1]
    tests = tuple(
        replace(
            test,
            id=HOSTILE,
            label=str(number),
            warnings=(name,),
            warning_codes=("other",),
            steps=tuple(replace(step, name=name, file=name) for step in test.steps),
            slots=tuple(replace(slot, name=name + slot.name) for slot in test.slots),
        )
        for number, test in enumerate(results.tests)
    )
    page = show(render_html(replace(results, tests=tests)))
    assert page.locator("script:not([type]), a:not([href^='#t']), b").count() == 1
    assert page.locator("summary .name").first.inner_text().startswith(SHOWN)
    for part in ("pre", "#changes", ".flames", ".slots", ".alive"):
        assert SHOWN in page.locator(part).first.text_content()
    page.locator("canvas").first.hover(position={"x": 200, "y": 25})
    assert SHOWN in page.locator(".readout").nth(1).inner_text()


def test_of_1000_tests_one_for_each_cause_is_open_and_the_rest_unfold(scripted, show):
    page = show(render_html(many(regressed_run(scripted)[1], 1000, regressed=2)))
    assert page.locator(".test[open] > summary .name").all_inner_texts() == [
        "test_it.py::test_it[998]"
    ]
    assert page.locator("#changes tbody tr").count() == 1
    assert "in stage (test_it.py:10)" in page.locator("#changes").inner_text()
    assert page.locator(".slots").count() == 1
    page.get_by_role("link", name="test_it[999]").click()
    page.locator(".test > summary").nth(2).click()
    expect(page.locator(".slots table")).to_have_count(3)


def boxes(page):
    script = "es => es.map(e => [e.textContent, e.dataset.colour])"
    return dict(page.locator(".flames").first.locator("button").evaluate_all(script))


def test_the_flame_graph_leads_to_the_cause_by_mouse_and_keyboard(scripted, show):
    page = show(render_html(regressed_run(scripted)[1]))
    assert boxes(page) == {
        "+1 all": "regressed",
        "+1 pipeline": "regressed",
        "+1 stage": "regressed",
        "+1 get": "blamed",
        "get": "",
    }
    page.get_by_role("button", name="time", exact=True).click()
    assert boxes(page)["+10.0 ms stage"] == "blamed"
    whole, stage = (page.locator(".flames button", has_text=name) for name in ("pipeline", "stage"))
    share = stage.bounding_box()["width"] / whole.bounding_box()["width"]
    assert share == pytest.approx(2 / 3, rel=0.01)
    whole.focus()
    page.keyboard.press("ArrowDown")
    assert "20.0 ms, baseline 10.0 ms" in page.locator(".readout").first.inner_text()
    page.keyboard.press("Enter")
    assert stage.bounding_box()["width"] == whole.bounding_box()["width"]


def test_the_timeline_has_the_funcs_the_waits_and_what_is_alive_at_the_peak(scripted, show):
    scripted.pipeline()
    scripted.update()
    scripted.pipeline(extra="big = device.buffer(2**20); queue.finish(); spend(10)  # grown")
    scripted.check("--halprof-html=out.html")
    page = show((scripted.root / "out.html").read_text("utf-8"))
    canvas, readout = page.locator("canvas"), page.locator(".readout").nth(1)
    expect(canvas).to_have_attribute("data-shows", "0 us to 30 ms")

    def at(milliseconds, row):
        x = 72 + (canvas.bounding_box()["width"] - 78) * milliseconds / 30
        canvas.hover(position={"x": x, "y": 28 + 17 * row})
        return readout.inner_text()

    assert at(5, row=1) == "func stage, at test_it.py:7: 20 ms"
    assert (at(10, row=4), at(15, row=4)) == ("waits here: 1", "")
    assert at(15, row=7).startswith("1 MiB more")
    canvas.press("+")
    expect(canvas).to_have_attribute("data-shows", "7.5 ms to 22.5 ms")
    grown = page.locator(".alive tr.bad").inner_text()
    assert ("pipeline > stage" in grown, grown.split()[-4:]) == (True, ["1", "MiB", "0", "B"])


def test_search_folding_and_the_theme_answer_the_keyboard(scripted, show):
    page = show(render_html(many(regressed_run(scripted)[1], 6, regressed=2)))
    shown = page.locator(".test:visible")
    page.keyboard.press("/")
    page.keyboard.type("STRAY")
    assert (shown.count(), page.get_by_role("status").inner_text()) == (2, "2 of 6 match.")
    assert "stray" in page.locator("tr.found").inner_text()
    page.get_by_role("searchbox").fill("it[3")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(shown.locator(".slots")).to_have_count(1)
    page.keyboard.press("t")
    assert luminance(shown.evaluate("e => getComputedStyle(e).backgroundColor")) < 0.1


def test_without_scripts_the_causes_and_tables_are_there(scripted, browser):
    page = browser.new_page(java_script_enabled=False)
    page.set_content(render_html(regressed_run(scripted)[1]))
    assert "stray in stage" in page.locator("pre").inner_text()
    assert page.locator(".slots table").first.is_visible()
    page.close()


def test_a_notebook_draws_the_same(toy, show):
    with Profiler() as profiler:
        toy.launch("blur", 0.001)
    frame = show(f'<link rel="icon" href="data:,">{profiler._repr_html_()}').frame_locator("iframe")
    expect(frame.locator(".flames")).to_contain_text("kernel blur")
    expect(frame.locator("canvas")).to_be_visible()


def test_the_history_plots_each_figure_that_has_changed(show):
    commits = [Commit(f"{n}" * 40, f"2026-01-0{n + 1}", HOSTILE) for n in range(3)]
    waits, steady = Metric(HOSTILE, "number"), Metric("launches", "number")
    changes = [
        (commits[0], [Change(waits, None, 2), Change(steady, None, 5)]),
        (commits[2], [Change(waits, 2, 8, HOSTILE)]),
    ]
    history = History(commits, [HistoryOfTest(HOSTILE, None, changes)], [HOSTILE])
    page = show(render_history_page(history))
    assert page.locator("figcaption").all_inner_texts() == [SHOWN]
    assert page.locator(".steps").get_attribute("d") == "M0.0 60.0H300.0V0.0H300"
    assert page.locator("circle.bad").text_content() == f"8 at {'2' * 12} 2026-01-03 {SHOWN}"
    assert f"{SHOWN}: 2 -> 8, in {SHOWN}" in page.locator(".commits").inner_text()
    assert page.locator("script, a").count() == 1
