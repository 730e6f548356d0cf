"""The docs' examples run, and the reference is complete."""

import re
from pathlib import Path

import pytest

from projects import passes
from pytest_halprof import Profile, Slot
from pytest_halprof.model import checks
from pytest_halprof.model.counts import COUNTS
from pytest_halprof.storage.store import read_baseline

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text("utf-8")
COUNTS_PAGE = (ROOT / "docs/counts.md").read_text("utf-8")
FIXTURES = """
from sample_pipelines.opencl.blur import blur, blur_h, build
@pytest.fixture(name="queue")
def _queue(): return device.queue
@pytest.fixture
def convolve(): return build(device.context)
@pytest.fixture
def image(): return np.ones((64, 64), np.float32)
"""


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    found = [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(pattern.findall(page.read_text("utf-8")))
    ]
    assert found
    return found


# The CuPy and PyTorch examples run with those back ends' tests.
@pytest.mark.parametrize(
    "example", [b for b in blocks("python") if not b.id.startswith(("README", "pytorch"))]
)
def test_python_examples(scripted, example):
    scripted.pytester.syspathinsert(ROOT)
    scripted.write(FIXTURES + example)
    passes(scripted.run())
    passes(scripted.update())
    passes(scripted.check("--halprof-strict"))


@pytest.mark.parametrize("example", blocks("ini"))
def test_ini_examples(scripted, example):
    scripted.pytester.makeini(example)
    scripted.pipeline()
    passes(scripted.check("--strict-config"))


@pytest.mark.parametrize("example", blocks("json"))
def test_baseline_examples(tmp_path, example):
    (tmp_path / "example").write_text(example)
    assert read_baseline(tmp_path / "example")


def test_the_architecture_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    named = re.findall(r"[\w/]+\.py|\w[\w/]*/(?=[`),\s])", page)
    assert len(named) > 30
    assert [name for name in named if not any(ROOT.glob(f"pytest_halprof/**/{name}"))] == []


def test_the_docs_name_exactly_the_flags_and_keys_that_exist(pytester):
    option = re.compile(r"--halprof[a-z-]*|(?<![\w/])halprof_(?!budget|toy)[a-z_]+")
    real = set(option.findall(pytester.runpytest_inprocess("--help").stdout.str()))
    assert set(option.findall(REFERENCE)) == real
    for page in PAGES:
        assert set(option.findall(page.read_text("utf-8"))) <= real


def warning_codes():
    """As the source gives them: first in a call of `warn`, or after the text."""
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("pytest_halprof/**/*.py"))
    found = re.findall(r'warn\(\s*"([a-z-]+)"|yield .*, "([a-z-]+)"$', source, re.MULTILINE)
    assert len(found) > 20
    return [first or last for first, last in found]


def test_the_reference_names_every_field_and_check():
    names = (*Profile.__struct_fields__, *Slot.__struct_fields__, *checks.DEFAULT, *checks.OPTIONAL)
    names += (*warning_codes(),)
    assert [name for name in COUNTS if f"`{name}`" not in COUNTS_PAGE] == []
    assert [name for name in names if f"`{name}`" not in REFERENCE] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
