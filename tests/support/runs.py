"""Results for the reports to draw."""

from msgspec.structs import replace

from pytest_halprof.storage.results_file import read_results

HOSTILE = "<script>alert(1)</script>|`x`|``` *b* [l](http://e.test) @me\n::error::%0A\x1b[31m,##[a]"
SHOWN = HOSTILE.replace("\n", r"\n").replace("\x1b", r"\x1b").replace("##[", r"##\x5b")


def regressed_run(project, *options, name="stray"):
    """A test with a slower stage and one more download, after one that is unchanged."""
    project.pipeline()
    project.pipeline("test_fine.py")
    project.update()
    project.pipeline(
        stage_ms=20, extra=f"H.name(data[:1], {name!r}).get()", before="global H; H = halprof"
    )
    result = project.check("--halprof-json=results.json", *options)
    return result, read_results(project.root / "results.json")


def many(results, number, regressed):
    """So many copies of those two tests, with the regressed ones last."""
    fine, bad = results.tests
    tests = [
        replace(bad if index >= number - regressed else fine, id=f"test_it.py::test_it[{index}]")
        for index in range(number)
    ]
    return replace(results, tests=tuple(tests))
