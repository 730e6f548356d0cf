"""Baselines and results files, as releases, editors and merges leave them."""

import json
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from projects import failure, passes
from pytest_halprof import HalprofError
from pytest_halprof.cli.main import main
from pytest_halprof.model.baseline import DeviceFigures, Entry, MachineTimes, StoredCopy, StoredTime
from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.figures import Varying
from pytest_halprof.model.names import DIRECTIONS, TOTAL
from pytest_halprof.storage.baseline_files import read_baseline
from pytest_halprof.storage.json_output import to_json
from pytest_halprof.storage.results_file import read_results
from pytest_halprof.storage.store import Store

DATA = Path(__file__).parent / "data"
BASELINE, RESULTS = DATA / "baseline-format-1.json", DATA / "results-format-1.json"
FORMAT_4, WITH_COUNTS = DATA / "baseline-format-4.json", DATA / "results-with-counts.json"
WITH_REFERENCE = DATA / "baseline-format-2.json"


def assert_holds(whole, part):
    """Everything in `part` is in `whole`; a later release may add fields."""
    if isinstance(part, dict):
        for key, value in part.items():
            assert_holds(whole[key], value)
    elif isinstance(part, list):
        for ours, theirs in zip(whole, part, strict=True):
            assert_holds(ours, theirs)
    else:
        assert whole == part


def test_format_1_opens_whole():
    entries = msgspec.to_builtins(read_baseline(BASELINE).baselines)
    assert_holds(entries, json.loads(BASELINE.read_text())["baselines"])
    tests = msgspec.to_builtins(read_results(RESULTS).tests)
    assert_holds(tests, json.loads(RESULTS.read_text())["tests"])


@pytest.mark.parametrize("number", [2, 3, 4])
def test_later_formats_open_whole(number):
    path = DATA / f"baseline-format-{number}.json"
    entries = msgspec.to_builtins(read_baseline(path).baselines)
    assert_holds(entries, json.loads(path.read_text())["baselines"])


def test_the_times_of_format_4_open_whole():
    (file,) = FORMAT_4.with_suffix(".times").iterdir()
    stored = json.loads(file.read_text())
    found = [entry.times_on(stored["machine"]) for entry in read_baseline(FORMAT_4).baselines]
    assert_holds(msgspec.to_builtins(found), [{"times": t["times"]} for t in stored["timings"]])


@pytest.mark.parametrize("number", [1, 2, 3])
def test_migrating_a_file_loses_nothing(tmp_path, number):
    store = Store(tmp_path)
    store.path("a.py").write_bytes((DATA / f"baseline-format-{number}.json").read_bytes())
    before = store.read("a.py")
    store.edit(["a.py"], lambda _, entries: entries, migrates=True)
    assert (read_baseline(store.path("a.py")).format, store.read("a.py")) == (4, before)
    assert "samples_ns" not in store.path("a.py").read_text()


def test_an_old_format_gates_what_it_holds_until_an_update_adds_the_rest(scripted):
    scripted.pipeline()
    scripted.update()
    entry = {key: scripted.entries()[0][key] for key in ("test", "backends", "copies", "machines")}
    scripted.baseline.write_text(json.dumps({"format": 3, "baselines": [entry]}))
    scripted.pipeline(extra="queue.finish()")
    assert "that an update adds: waits, launches," in passes(scripted.check("--halprof-strict"))
    scripted.pipeline(extra="data.get()")
    assert scripted.results()["tests"][0]["failures"] == ["copies"]
    scripted.pipeline()
    assert "  waits: new -> 2\n" in passes(scripted.update())
    assert scripted.entries()[0]["machines"] == entry["machines"]


def test_files_of_times_are_marked_as_generated_and_go_with_their_tests(scripted):
    folder = scripted.baseline.parent
    folder.mkdir()
    (folder / ".gitattributes").write_text("*.json text")
    path = scripted.pipeline()
    scripted.update()
    (times,) = folder.glob("*.times/*")
    subprocess.run(["git", "init", "-q"], check=True)
    ask = "git", "check-attr", "linguist-generated", "text", "--", times, scripted.baseline
    answers = subprocess.run(ask, capture_output=True, text=True).stdout.splitlines()
    assert [line.split()[-1] for line in answers] == ["set", "set", "unspecified", "set"]
    copy = times.with_name("copy.json")
    copy.write_bytes(times.read_bytes())
    assert "delete it if it is a copy" in failure(scripted.check())
    copy.write_text("<<<<<<< HEAD")
    assert f"{copy}: line 1 is a merge-conflict marker" in failure(scripted.check())
    copy.unlink()
    path.write_text("def test_other(): pass")
    assert main(["prune"]) == 0
    assert list(folder.glob("test_it*")) == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"percent": [', '"percent": [100, ', "one value for each sample"),
        ('"percent": [', '"percent": [0, ', ">= 1"),
        ('"samples_ns": [', '"samples_ns": [1, ', "one value for each sample"),
    ],
)
def test_a_calibration_that_does_not_fit_its_samples(tmp_path, old, new, cause):
    (tmp_path / "edited").write_text(WITH_REFERENCE.read_text().replace(old, new, 1))
    with pytest.raises(HalprofError, match=cause):
        read_baseline(tmp_path / "edited")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    ],
)
@pytest.mark.parametrize(("clean", "read"), [(BASELINE, read_baseline), (RESULTS, read_results)])
def test_other_ways_of_saving_read_the_same(tmp_path, save, clean, read):
    (tmp_path / "saved").write_bytes(save(clean.read_text()))
    assert read(tmp_path / "saved") == read(clean)


DAMAGE = {
    "is truncated": lambda text: text[: len(text) // 2],
    "is empty": lambda text: "",
    "line 2 is a merge-conflict marker. Keep either side": lambda text: text.replace(
        "\n", "\n<<<<<<< HEAD\n", 1
    ),
    "Expected `int`, got `str` - at `$.baselines[0].copies[0].count`": lambda text: text.replace(
        '"count": 1', '"count": "1"', 1
    ),
    "Expected `int` >= 0": lambda text: text.replace('"count": 1', '"count": -1', 1),
    "has format 99": lambda text: text.replace('"format": 4', '"format": 99, "future": 1'),
    'no "format" number': lambda text: "[]",
    "unknown field `mine`": lambda text: text.replace('"test"', '"mine": 1, "test"'),
    "'count' appears twice": lambda text: text.replace('"count"', '"count": 9, "count"', 1),
    "lack a <total>": lambda text: text.replace("<total>", "sum", 1),
    "Expected `int`, got `float`": lambda text: text.replace('"count": 1', '"count": NaN', 1),
    "value has 9999 digits": lambda text: text.replace('"count": 1', '"count": ' + "9" * 9999),
    "not valid JSON": lambda text: text + "x",
    "maximum recursion depth": lambda text: "[" * 1_000_000,
    "the limit is 32 MiB": lambda text: text + " " * 2**25,
    "Git LFS pointer": lambda text: "version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_baseline_is_named_and_never_ignored_or_overwritten(scripted, cause, capsys):
    scripted.pipeline()
    scripted.update()
    scripted.baseline.write_text(DAMAGE[cause](scripted.baseline.read_text()))
    before = scripted.stored()
    for run in (scripted.check, scripted.update):
        message = failure(run("--halprof-fail-on=none"))
        assert message.startswith(f"Cannot read the baseline {scripted.baseline}: ")
        assert cause in message
    assert main(["prune"]) == 2
    capsys.readouterr()
    assert main(["show", str(scripted.baseline)]) == 2
    assert "Cannot read the baseline" in capsys.readouterr().err
    assert scripted.stored() == before


def test_what_is_not_a_text_file(tmp_path):
    (tmp_path / "folder.py.json").mkdir()
    (tmp_path / "latin.py.json").write_bytes(b'{"format": 1, "caf\xe9": 1}')
    (tmp_path / "dangling.py.json").symlink_to("nowhere")
    causes = {
        "folder": "not a regular file",
        "latin": "'utf-8' codec can't decode byte 0xe9 in position 18",
        "dangling": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(HalprofError, match=cause):
            Store(tmp_path).read(f"{name}.py")


def test_a_merge_that_doubles_an_entry(tmp_path):
    document = json.loads(BASELINE.read_text())
    document["baselines"] *= 2
    (tmp_path / "a").write_text(json.dumps(document))
    with pytest.raises(HalprofError, match="appears twice"):
        read_baseline(tmp_path / "a")


names = st.text(min_size=1, max_size=12) | st.sampled_from(["[" * 40, "\n<<<<<<< x", '\\"{'])
counts = st.integers(0, 2**63 - 1)


def distinct(elements, key=lambda record: record.key):
    return st.lists(elements, max_size=3, unique_by=key).map(tuple)


copies = distinct(
    st.builds(
        StoredCopy,
        kind=st.sampled_from(DIRECTIONS),
        name=names.filter(TOTAL.__ne__),
        func_id=st.none() | names,
        count=counts,
        bytes=counts,
    )
)
totals = tuple(StoredCopy(kind=kind, name=TOTAL, count=0, bytes=0) for kind in DIRECTIONS)
stored_times = st.builds(
    StoredTime,
    kind=st.sampled_from(["func", "kernel", "wall", *DIRECTIONS]),
    name=names,
    func_id=st.none() | names,
    count=st.none() | counts,
    bytes=st.none() | counts,
    samples_ns=st.lists(counts, min_size=1, max_size=4).map(tuple),
)
machines = st.builds(
    MachineTimes, machine=names, versions=distinct(names, str), times=distinct(stored_times)
)
figures = counts | st.builds(Varying, counts, counts)
by_count = st.dictionaries(st.sampled_from(list(COUNTS)), figures, max_size=2)
entries = st.builds(
    Entry,
    test=names,
    label=st.none() | names,
    backends=distinct(names, str),
    accepted_without=distinct(names, str),
    copies=copies.map(totals.__add__),
    counts=by_count,
    regions=st.dictionaries(names | st.just("counts"), by_count, max_size=2),
    paths=st.dictionaries(names | st.just("paths"), by_count, max_size=2),
    devices=st.dictionaries(names, st.builds(DeviceFigures, counts=by_count), max_size=2),
    machines=distinct(machines, attrgetter("machine")).map(
        lambda found: tuple(sorted(found, key=attrgetter("machine")))
    ),
)


@seed(1)
@settings(max_examples=60)
@given(distinct(entries))
def test_a_baseline_round_trips_sorted_and_stable(tmp_path_factory, written):
    store = Store(tmp_path_factory.mktemp("store"))
    store.edit(["a.py"], lambda *_: written)
    assert store.read("a.py") == tuple(sorted(written, key=lambda entry: entry.key))
    assert store.edit(["a.py"], lambda *_: reversed(written)) == []


def leaves(value):
    members = value.items() if isinstance(value, dict) else enumerate(value[:4])
    for key, member in members:
        yield value, key
        if isinstance(member, dict | list):
            yield from leaves(member)


@seed(2)
@settings(max_examples=400)
@given(
    st.sampled_from([BASELINE, RESULTS, FORMAT_4, WITH_COUNTS]),
    st.integers(0, 10**6),
    st.sampled_from(
        [None, 0, -1, 7, 2**70, 1e300, 0.5, True, "", "\x1b[0m", "\ud800", [], {}, [0]]
    ),
)
def test_any_changed_value_is_read_or_refused_but_never_crashes(tmp_path_factory, file, at, value):
    document = json.loads(file.read_text())
    places = list(leaves(document))
    container, key = places[at % len(places)]
    container[key] = value
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(document))
    assert main(["show", str(path)]) in (0, 2)
    other = WITH_COUNTS if file == WITH_COUNTS else RESULTS
    for pair in ((other, path), (path, other)):
        assert main(["compare", *map(str, pair)]) in (0, 1, 2)


def test_a_results_file_round_trips():
    results = read_results(RESULTS)
    assert msgspec.json.decode(to_json(results), type=type(results)) == results


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
@pytest.mark.parametrize("name", ["test_it.py.json", "results.json"])
@pytest.mark.parametrize(
    ("start", "repeated", "cause"),
    [
        ("", "[", "recursion depth"),
        ('{"a": "', r"\n", "is truncated"),
        ("[", "[[]],", "fit in memory"),
    ],
)
def test_a_large_damaged_file_is_named_under_a_memory_limit(tmp_path, name, start, repeated, cause):
    (tmp_path / name).write_text(start + repeated * (30_000_000 // len(repeated)))
    limited = ["sh", "-c", 'ulimit -v 500000 && exec "$@"', "sh"]
    command = [*limited, sys.executable, "-m", "pytest_halprof", "show", tmp_path / name]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr


def test_a_file_is_called_truncated_wherever_it_is_cut(tmp_path):
    text = BASELINE.read_text().rstrip()
    for length in range(1, len(text), 7):
        (tmp_path / "cut").write_text(text[:length])
        with pytest.raises(HalprofError, match="is truncated"):
            read_baseline(tmp_path / "cut")
