"""Ops and copies on threads other than the test's."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
import torch

from profiling import budget, copies, measure, slot
from pytest_halprof.backends.torch import workers
from torch_device import DEVICE

DATA = torch.ones(4).to(DEVICE)


def download():
    return DATA.sin().cpu()


def on_a_new_thread(job):
    (thread := threading.Thread(target=job)).start()
    thread.join()


@pytest.fixture(params=["thread", "new pool", "running pool", "multiprocessing"])
def hand_over(request):
    def to_a_new_pool(job):
        with ThreadPoolExecutor(1) as new:
            new.submit(job).result()

    with ThreadPoolExecutor(1) as pool, ThreadPool(1) as other:
        pool.submit(int).result()
        yield {
            "thread": on_a_new_thread,
            "new pool": to_a_new_pool,
            "running pool": lambda job: pool.submit(job).result(),
            "multiprocessing": other.apply,
        }[request.param]


@pytest.mark.parametrize("job", [download, lambda: DATA.sin().cpu()], ids=["func", "lambda"])
def test_a_workers_ops_and_copies_are_counted(hand_over, job):
    profile = measure(lambda: (DATA.cos(), hand_over(job)))
    assert [copy[2:] for copy in copies(profile)] == [(1, 16)]
    assert (slot(profile, "kernel", "sin").min_count, profile.warnings) == (1, ())
    assert budget(profile, to_host="*", max_count=0).outcome == "exceeded"


def test_so_is_a_bare_method_and_a_printed_tensor():
    with ThreadPoolExecutor(1) as pool:
        assert copies(measure(lambda: pool.submit(DATA.cpu).result()))[0][2:] == (1, 16)
        printed = copies(measure(lambda: pool.submit(repr, DATA).result()))
    assert [copy[2:] for copy in printed] == [copy[2:] for copy in copies(measure(repr, DATA))]


def test_a_workers_training_step_has_the_kernels_that_it_has_on_the_tests_thread():
    model = torch.nn.Linear(4, 2).to(DEVICE)

    def step():
        model.zero_grad()
        model(DATA).sum().backward()

    runs = measure(step), measure(on_a_new_thread, step)
    here, there = (budget(profile, kernel="*", max_count=0).actual for profile in runs)
    assert here == there > 2


def test_a_worker_that_leaves_the_device_alone_takes_nothing_from_a_budget(hand_over):
    profile = measure(lambda: (hand_over(lambda: torch.ones(2).sum().item()), DATA.sin()))
    assert (budget(profile, to_host="*", max_count=0).outcome, profile.warnings) == ("passed", ())


def state_after_an_op():
    DATA.sin()
    return torch._C._len_torch_dispatch_stack(), torch._C._only_lift_cpu_tensors()


def test_a_thread_that_outlives_the_call_is_left_as_it_was():
    with ThreadPoolExecutor(1) as pool:
        measure(lambda: pool.submit(download).result(), rounds=1, warmup=0)
        assert pool.submit(state_after_an_op).result() == (0, False)
    assert state_after_an_op() == (0, False)


@pytest.mark.parametrize("is_direct", [True, False])
def test_a_thread_that_is_in_a_loop_already_is_counted_or_unobservable(is_direct):
    jobs, answers = queue.SimpleQueue(), queue.SimpleQueue()

    def copy_here():
        while jobs.get():
            answers.put(DATA.cpu())

    def copy_in_a_func():
        while jobs.get():
            answers.put(download())

    def pipeline():
        DATA.sin()
        jobs.put(True)
        answers.get()

    (thread := threading.Thread(target=copy_here if is_direct else copy_in_a_func)).start()
    try:
        result = budget(measure(pipeline), to_host="*", max_count=0)
    finally:
        jobs.put(False)
        thread.join()
    assert result.outcome == ("unobservable" if is_direct else "exceeded")
    assert ("copy_here" in str(result.reason)) == is_direct


def test_a_custom_op_that_waits_for_a_worker_does_not_hang(monkeypatch):
    monkeypatch.setattr(workers, "_PATIENCE_S", 0.05)

    @torch.library.custom_op("tests::by_a_worker", mutates_args=())
    def by_a_worker(tensor: torch.Tensor) -> torch.Tensor:
        on_a_new_thread(download)
        return tensor.clone()

    assert budget(measure(by_a_worker, DATA), to_host="*", max_count=0).outcome == "unobservable"
