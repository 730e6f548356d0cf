"""Each count as a check: its calls, its failure, its blame, its regions and its baseline."""

import json

import pytest

from projects import failure, passes

ONLY = "--halprof-counts-only"
STEP = """
import itertools, random
CALLS, KEPT = [], []
def step():
    CALLS.append(n := len(CALLS) + 1)
    device.fast()
    {step}
def test_it(halprof):
    {before}
    halprof(step)
    print("calls:", len(CALLS))
"""


@pytest.fixture
def gate(scripted):
    """Records one version of `step`, and checks another."""

    def write(step, before=""):
        scripted.write(STEP.format(step=step, before=before))

    def run(old, new, *flags, before=""):
        write(old, before)
        passes(scripted.update(ONLY))
        write(new, before)
        return scripted.check(ONLY, *flags)

    run.write = write
    return run


BUILD = "cl.Program(device.context, 'kernel void nothing() {}').build()"


@pytest.mark.parametrize(
    ("line", "check", "finding", "remedy"),
    [
        (
            "queue.finish()",
            "waits",
            "More waits than the baseline: 1, against 0",
            "once at the end",
        ),
        ("device.bump(queue, (1,), None, device.state)", "launches", ": 2, against 1", "Fuse"),
        ("device.buffer(64)", "memory", "More peak memory than the baseline: 64 B", "in place"),
        ("KEPT.append(device.buffer(64))", "memory", "kept by each call", "This is a leak"),
        (BUILD, "compiles", "More compiles than the baseline: 1, against 0", "Compile once"),
    ],
)
def test_a_rise_fails_its_check_with_both_figures_the_line_and_a_remedy(
    gate, scripted, line, check, finding, remedy
):
    message = failure(gate("pass", line))
    assert all(part in message for part in (finding, scripted.line_of(line), remedy)), message
    passes(scripted.check(ONLY, f"--halprof-fail-on=-{check}"))
    passes(scripted.update(ONLY))
    passes(scripted.check(ONLY, "--halprof-strict", "--halprof-fail-on=+stale"))
    gate.write("pass")
    assert "The baseline is stale" in failure(scripted.check(ONLY, "--halprof-fail-on=+stale"))


def test_a_count_is_in_every_report_and_in_every_command(gate, scripted, halprof_command):
    files = {kind: scripted.root / f"out.{kind}" for kind in ("json", "markdown", "html", "trace")}
    flags = (f"--halprof-{kind}={file}" for kind, file in files.items())
    terminal = gate("pass", "queue.finish()", "-v", *flags).stdout.str()
    texts = {kind: file.read_text().replace("&gt;", ">") for kind, file in files.items()}
    line = scripted.line_of("finish")
    cause = f"More waits than the baseline: 1, against 0, in step ({line})\n  step ({line}): new, 1"
    for report in (terminal, texts["markdown"], texts["html"]):
        assert cause in report
        assert "regressed: was 0" in report
    (test,) = json.loads(texts["json"])["tests"]
    assert (test["counts"]["waits"], test["counts"]["graphs"]) == (1, None)
    assert (test["failures"], test["wall_s"]) == (["waits"], None)
    assert '"ph": "C", "name": "waits"' in texts["trace"]
    annotations = halprof_command("show", files["json"], "--github")[1]
    assert f"::error file=test_it.py,line={line.partition(':')[2]}," in annotations
    status, output = halprof_command("compare", ".halprof", files["json"])
    assert (status, cause in output) == (1, True)
    assert "  waits: 0 -> 1\n" in halprof_command("update", "--from", files["json"])[1]
    assert "  waits: 1\n" in halprof_command("show")[1]
    passes(scripted.check(ONLY))


def test_counts_only_makes_23_calls_and_the_former_flag_still_takes_times(gate, scripted):
    assert "calls: 23\n" in passes(gate("pass", "pass", "-s"))
    assert scripted.results("--halprof-copies-only")["tests"][0]["wall_s"] is not None
    gate.write("spend(2)", "halprof.budget(max_time='1ms')")
    assert "max_time 1.00 ms: exceeded" in failure(scripted.check(ONLY))


@pytest.mark.parametrize("flags", [[ONLY], []])
def test_no_count_depends_on_the_machines_speed(gate, scripted, flags):
    tenth = "spend({}); n % 10 or queue.finish(); n < 30 or device.fast()"
    gate.write(tenth.format(100))
    passes(scripted.update(*flags))
    gate.write(tenth.format(0.01))
    passes(scripted.check(*flags, "--halprof-fail-on=waits,launches"))
    assert scripted.entries()[0]["counts"]["waits"] == {"highest": 1, "sum": 2}


def test_every_fifth_call_becoming_every_one_fails(gate):
    read = "cl.enqueue_copy(queue, np.empty(4, 'u4'), device.state)"
    message = failure(gate(f"n % 5 or {read}", read))
    figures = "20 in 20 calls, against 4 (at most 1 a call, against 1)"
    assert f"More copying to host than the baseline: {figures}" in message
    assert f"More waits than the baseline: {figures}" in message


def test_an_update_counts_a_slow_call_fewer_times_and_every_check_follows(gate, scripted):
    assert "calls: 13\n" in passes(gate("spend(1000)", "pass", "-s"))
    assert scripted.entries()[0]["calls"] == 10
    gate.write("spend(400)")
    assert "No baseline was changed" in passes(scripted.update(ONLY))
    gate.write("pass")
    passes(scripted.update(ONLY))
    assert scripted.entries()[0]["calls"] == 20


@pytest.mark.parametrize(
    ("waits", "warns"),
    [("random.Random(n).randrange(9)", True), ("n % 3", False), ("n", False), ("n == 9", False)],
)
def test_a_count_with_no_pattern_suggests_a_seed(gate, waits, warns):
    step = f"[queue.finish() for _ in range({waits})]"
    assert ("seed it inside the test" in passes(gate(step, step))) == warns


def test_memory_may_rise_by_2_percent_and_small_rises_add_up(gate, scripted):
    passes(gate("device.buffer(1000)", "device.buffer(1020)"))
    assert "No baseline was changed" in passes(scripted.update(ONLY))
    gate.write("device.buffer(1021)")
    assert "More peak memory than the baseline: 1021 B, against 1000 B" in failure(
        scripted.check(ONLY)
    )


def test_a_budget_on_a_count_names_its_paths(gate, scripted):
    gate.write("queue.finish()", "halprof.budget(max_waits=0, within='step')")
    place = f"step ({scripted.line_of('finish')})"
    assert failure(scripted.check(ONLY)).splitlines() == [
        f"budget each call within='step', max_waits 0: exceeded, at 1, in {place}",
        f"  {place}: 1",
    ]


def edit(project, change):
    document = json.loads(project.baseline.read_text())
    change(document["baselines"][0])
    project.baseline.write_text(json.dumps(document))


def test_another_device_shares_the_waits_and_keeps_its_own_launches(gate, scripted):
    gate("pass", "device.fast()")
    edit(scripted, lambda entry: entry.update(devices={"H100": entry["devices"].popitem()[1]}))
    output = passes(scripted.check(ONLY, "--halprof-strict"))
    assert "1 with counts that the baseline lacks, and that an update adds: launches," in output
    gate.write("queue.finish()")
    assert "More waits" in failure(scripted.check(ONLY))
    gate.write("device.fast()")
    passes(scripted.update(ONLY))
    launches = {
        kind: d["counts"]["launches"] for kind, d in scripted.entries()[0]["devices"].items()
    }
    assert launches == {"H100": 1, "Portable Computing Language": 2}


def test_a_library_upgrade_is_compared_and_named(gate, scripted):
    gate("pass", "device.fast()")
    edit(scripted, lambda e: [d.update(versions=["pyopencl 1.0"]) for d in e["devices"].values()])
    assert "was recorded with pyopencl 1.0; this run has" in failure(scripted.check(ONLY))


def test_a_stored_count_that_is_not_observed_cannot_pass(gate, scripted):
    gate("pass", "pass")
    edit(scripted, lambda entry: entry["counts"].update(graphs=1))
    assert "has graphs, which this run could not observe" in failure(scripted.check(ONLY))
    assert "graphs: 1 -> gone" in passes(scripted.update(ONLY))
    edit(scripted, lambda entry: entry["counts"].update(wiats=1))
    assert "'wiats' is no count" in failure(scripted.check(ONLY))


WRAPPERS = """
import library
def threshold(mask):
    {}
    return mask + 1
def segment(image):
    return library.pull(threshold(library.push(queue, image)))
def test_it(halprof):
    halprof(segment, np.ones(64, np.float32))
"""
LIBRARY = """
def push(queue, image): return cl_array.to_device(queue, image)
def logged(function):
    def wrapper(array): return function(array)
    return wrapper
@logged
def pull(array): return array.get()
"""


def test_blame_leads_with_the_new_line_and_goes_down_into_an_installed_library(scripted):
    installed = scripted.write(LIBRARY, "env/site-packages/library.py")
    scripted.pytester.syspathinsert(installed.parent)
    scripted.write(WRAPPERS.format("pass"))
    passes(scripted.update(ONLY))
    assert "segment > pull > get" in scripted.entries()[0]["paths"]
    scripted.write(WRAPPERS.format("library.pull(mask)"))
    start = scripted.line_of("pull(mask)")
    end = scripted.line_of(".get()", "env/site-packages/library.py")
    lines = failure(scripted.check(ONLY)).splitlines()
    assert lines[1] == f"  threshold ({start}) > pull > get: new, 1, at {end}"


MOVED = """
def prepare():
    for _ in range({}): queue.finish()
{decorator}
def decode():
    device.fast()
    for _ in range({}): queue.finish()
def run(halprof):
    prepare()
    {call}
def test_it(halprof):
    {before}
    halprof(run, halprof)
"""
HELPERS = """
import contextlib, nvtx
@contextlib.contextmanager
def stage(name):
    with nvtx.annotate(name):
        yield
def begin(name): nvtx.push_range(name)
def end(): nvtx.pop_range()
"""


def moved(project, call="decode()", before="", decorator=""):
    parts = {"call": call, "before": before, "decorator": decorator}
    project.write(MOVED.format(4, 0, **parts))
    passes(project.update(ONLY))
    project.write(MOVED.format(0, 4, **parts))
    return project.check(ONLY)


def test_a_move_between_funcs_is_noted(scripted):
    assert "note: Moved from prepare to decode: waits (4)." in passes(moved(scripted))


@pytest.mark.parametrize(
    "parts",
    [
        {"before": "halprof.region('decode')"},
        {"call": "with halprof.region('decode'): decode()"},
        {"call": "halprof.region('decode')(decode)()"},
        {"call": "with stage('decode'): decode()", "decorator": HELPERS},
        {"call": "begin('decode'); decode(); end(); queue.finish()", "decorator": HELPERS},
    ],
)
def test_a_move_into_a_region_fails(scripted, parts):
    message = failure(moved(scripted, **parts))
    assert message.startswith("More waits in decode than the baseline: 4, against 0, in ")
    assert scripted.line_of("range(4)") in message
    assert "waits in decode: 0 -> 4" in passes(scripted.update(ONLY))
    passes(scripted.check(ONLY))


def test_a_region_is_a_func_in_budgets_and_leaves_buffers_with_their_func(scripted):
    scripted.write("""
        def run(halprof, data):
            for number in range(3):
                with halprof.region(f"step {number}"):
                    spend(2)
                    data.get()
        def test_it(halprof):
            halprof.budget(func="step 1", max_time="2ms", max_count=1)
            halprof.budget(max_waits=3, within="step *")
            halprof.budget(to_host="run.data", max_count=3)
            halprof(run, halprof, cl_array.zeros(queue, 4, np.float32))
    """)
    passes(scripted.run())
    assert passes(scripted.update("-v")).count(": met, at") == 4
    assert scripted.entries()[0]["regions"]["step *"]["waits"] == 3


def test_a_region_that_no_call_has_fails(scripted):
    message = "No measured call has the region 'deocde'"
    scripted.write(MOVED.format(0, 0, decorator="", call="pass", before="halprof.region('deocde')"))
    assert message in failure(scripted.check(ONLY))


FIRST_CALLS = f"""
import functools
def build(): return {BUILD.replace("{}", "{{}}")}
shared = functools.cache(build)
def test_a(halprof):
    halprof(lambda: (shared(), device.fast()))
def test_b(halprof):
    own = functools.cache({{}})
    halprof(lambda: (shared(), own(), device.fast()))
"""


def test_first_compiles_fail_only_if_they_are_still_higher_when_run_again(scripted):
    scripted.write(FIRST_CALLS.format("list"))
    passes(scripted.update(ONLY), 2)
    assert "taken for a cold cache" in passes(scripted.check(ONLY, "-k", "test_b"))
    assert "No baseline was changed" in passes(scripted.update(ONLY, "-k", "test_b"))
    scripted.write(FIRST_CALLS.format("build"))
    assert "More compiles in the first calls" in failure(scripted.check(ONLY, "-k", "test_b"))


def test_a_pool_that_an_earlier_test_has_grown_is_no_reason_to_fail(scripted):
    scripted.write("""
        import itertools, pyopencl.tools as tools
        pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
        @pytest.mark.parametrize("name", ["first", "second"])
        def test_it(halprof, name):
            lengths = itertools.count(256, 256)
            halprof(lambda: (device.fast(), pool(next(lengths))))
    """)
    passes(scripted.update(ONLY), 2)
    passes(scripted.check(ONLY, "-k", "second"))


def test_where_threads_allocate_only_a_leak_fails(gate, scripted):
    step = "import threading; (t := threading.Thread(target=lambda: {})).start(); t.join()"
    output = passes(gate(step.format("device.buffer(64)"), step.format("device.buffer(128)"), "-v"))
    assert "Other threads allocate device memory" in output
    assert "inconclusive: was 64 B" in output
    gate.write(step.format("KEPT.append(device.buffer(64))"))
    assert "This is a leak" in failure(scripted.check(ONLY))


def test_a_renamed_region_is_not_dropped_in_silence(gate):
    step = "with REGION('{}'): device.fast()"
    before = "global REGION; REGION = halprof.region"
    output = passes(gate(step.format("hot"), step.format("hotter"), before=before))
    assert "new or gone wait for an update: hot, hotter." in output
