"""`Profiler`, for scripts and notebooks."""

import os
import subprocess
import sys
import threading
from html import unescape
from pathlib import Path

import pytest

from profiling import copies, measure, paths, slot
from pytest_halprof import HalprofError, Profiler

HERE = Path(__file__).parent
CELLS = """
import toygpu
from pytest_halprof import Profiler
def stage(data):
    toygpu.launch("blur", 0.001)
    return toygpu.to_host(data)

with Profiler() as profiler:
    out = stage(toygpu.to_device(b"1234"))

print(profiler)
"""


def stage(toy, data):
    toy.launch("blur", 0.02)
    return toy.to_host(data)


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_block_gets_its_funcs_kernels_and_named_copies(toy):
    image = bytearray(100)
    with Profiler("my block", root=HERE) as profiler:
        stage(toy, profiler.name(toy.to_device(image), "pixels"))
    profile = profiler.profile
    assert paths(profile) == ["image", "stage", "stage/blur", "stage/pixels"]
    assert copies(profile) == [("to_device", "image", 1, 100), ("to_host", "pixels", 1, 100)]
    assert slot(profile, "kernel", "blur").time_s >= 0.02
    assert (profile.id, profile.failures, profile.warning_codes) == (
        "my block",
        (),
        ("single-run",),
    )
    assert str(profiler).startswith("my block\ntoy: Toy GPU   1 round")
    assert "toy cannot see" in str(profiler)
    assert profile in {profile}


def test_start_and_stop_see_only_what_is_between_and_leave_no_hook(toy):
    profiler, launch, hooks = Profiler(root=HERE), toy.launch, sys.getprofile()
    for size in (10, 20):
        toy.to_device(bytes(1))
        profiler.start()
        toy.to_device(bytes(size))
        assert profiler.stop() is profiler.profile
        toy.to_device(bytes(1))
        assert [copy[2:] for copy in copies(profiler.profile)] == [(1, size)]
    assert (toy.launch, sys.getprofile()) == (launch, hooks)


def test_an_exception_passes_through_and_the_profile_is_kept(toy):
    with pytest.raises(KeyError), Profiler() as profiler:
        {}[toy.to_device(bytes(8))]
    assert copies(profiler.profile)[0][2:] == (1, 8)


def test_a_device_that_is_lost_does_not_hide_the_first_error(toy, monkeypatch, tmp_path):
    def lose_the_device():
        toy.to_device(bytes(8))
        monkeypatch.setattr(toy, "synchronize", lambda: 1 / 0)
        raise KeyError

    with pytest.raises(KeyError), Profiler(root=tmp_path) as profiler:
        lose_the_device()
    assert profiler.profile.counts["bytes_to_device"] == 8


def test_misuse_is_named_and_does_no_harm(toy):
    profiler, errors = Profiler(), []

    def stop_it():
        with pytest.raises(HalprofError) as error:
            profiler.stop()
        errors.append(error)

    with pytest.raises(HalprofError, match="no profile yet"):
        _ = profiler.profile
    assert (profiler._repr_html_(), "Profiler" in str(profiler)) == (None, True)
    stop_it()
    with profiler:
        for nested in (profiler.start, Profiler().start, lambda: measure(list)):
            with pytest.raises(HalprofError, match="cannot be nested"):
                nested()
        (thread := threading.Thread(target=stop_it)).start()
        thread.join()
        toy.to_device(bytes(8))
    assert [bool(error.match("not running on this thread")) for error in errors] == [True, True]
    assert copies(profiler.profile)[0][2:] == (1, 8)
    with pytest.raises(HalprofError, match="title must be a string"):
        Profiler(stage)


def test_a_notebook_gets_the_page_in_a_frame_of_its_own(toy):
    with Profiler('"><b>') as profiler:
        toy.launch("blur", 0)
    frame = profiler._repr_html_()
    assert (frame.count("<"), frame.count('"')) == (2, 6)
    assert "kernel blur" in unescape(frame)
    assert "<b>" not in unescape(frame)


@pytest.mark.parametrize("how", [["script.py"], ["-i"]], ids=["script", "prompt"])
def test_it_needs_no_pytest(toy, tmp_path, how):
    source = f"{CELLS}import sys; print('pytest:', 'pytest' in sys.modules)\n"
    (tmp_path / "script.py").write_text(source)
    report = python(*how, input=source, cwd=tmp_path)
    assert [text for text in ("  stage ", "    kernel blur", "  data ") if text not in report] == []
    assert "pytest: False" in report


def test_the_functions_of_a_notebook_s_cells_are_funcs(toy, tmp_path, capsys):
    cell = tmp_path / "ipykernel_123" / "456.py"
    exec(compile(CELLS, cell, "exec"), {"__name__": "__main__"})
    assert "456.py:6" in (report := capsys.readouterr().out)
    assert "  stage " in report


def test_ipython_s_cells_go_by_their_numbers(toy, tmp_path):
    code = f"""if True:
        from IPython import InteractiveShell
        for cell in ("pass", {CELLS!r}):
            InteractiveShell.instance().run_cell(cell, store_history=True)
    """
    assert "In[2]:5" in python("-c", code, env=os.environ | {"IPYTHONDIR": str(tmp_path)})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_the_block_quietly(toy):
    code = """if True:
        import os, toygpu, pytest_halprof
        with pytest_halprof.Profiler() as profiler:
            child = os.fork()
            toygpu.to_device(b"12")
        if child:
            print(os.wait()[1], profiler.profile.totals[0].count)
    """
    assert python("-c", code) == "0 1\n"
