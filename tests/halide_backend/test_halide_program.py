"""A real C++ program, compiled ahead of time."""

import json

import pytest

from halide_pipelines import HOST, build_program
from projects import failure, passes

TEST = """
import json
def test_it(halprof):
    {budget}
    program, env = json.load(open("program.json"))
    assert halprof.command([program, "10"], env=env, rounds=5).stdout.startswith("result: ")
"""


@pytest.fixture
def use(project):
    def use(budget="", **options):
        program, env = build_program(project.root / "build", **options)
        (project.root / "program.json").write_text(json.dumps([str(program), env]))
        project.write(TEST.format(budget=budget), header="")

    return use


def test_a_program_is_gated_by_its_baseline_and_budgets(project, use):
    use("halprof.budget(func='A', max_time='10s')", gpu="ABCD", steps=2)
    passes(project.run())
    assert "Counts and bytes of copies are not available" in passes(project.update())
    assert project.entries()[0]["uncounted"]
    passes(project.check("--halprof-strict", "--halprof-fail-on=copies"))

    use("halprof.budget(to_host='B', max_count=1)", steps=60)
    message = failure(project.check())
    assert "func A is slower than the baseline" in message
    assert "\n  B in pipeline chain: new\n" in message
    assert "max_count 1: cannot be checked" in message


def test_a_program_without_the_profile_feature_fails_with_the_remedy(project, use):
    use(gpu="", target=HOST)
    passes(project.run())
    assert "Build its pipelines with the `profile` target feature" in failure(project.check())
