"""Ops and copies on threads other than the test's."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import ThreadPool

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from profiling import budget, copies, measure, slot
from torch_device import DEVICE, ON_GPU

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


def test_a_workers_backward_pass_is_attributed_to_the_func_that_runs_it(hand_over):
    weight = torch.ones(4, requires_grad=True)

    def step():
        weight.grad = None
        (weight.to(DEVICE) * DATA).sum().backward()

    runs = measure(step), measure(lambda: hand_over(step))
    for kind in ("kernel", "to_host"):
        here, there = (budget(p, **{kind: "*"}, within="step", max_count=0).actual for p in runs)
        assert here == there > 0


def test_a_lambda_that_the_tests_thread_runs_too_is_counted_on_both(hand_over):
    jobs = [lambda: DATA.cpu()]
    profile = measure(lambda: (jobs[0](), hand_over(jobs[0])))
    assert budget(profile, to_host="*", max_count=0).actual == 2


def test_a_thread_with_a_librarys_own_run_method_is_followed():
    def pipeline():
        (timer := threading.Timer(0, DATA.cpu)).start()
        timer.join()

    assert budget(measure(pipeline), to_host="*", max_count=0).actual == 1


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


def test_and_is_followed_in_the_next_measurement():
    with ThreadPoolExecutor(1) as pool:
        measure(lambda: pool.submit(download).result(), rounds=1, warmup=0)
        upload = partial(torch.tensor, [1.0], device=DEVICE)
        profile = measure(lambda: pool.submit(lambda: (DATA.sin(), upload())).result(), warmup=0)
        assert pool.submit(state_after_an_op).result() == (0, False)
    assert profile.totals[0].min_count == 1


@pytest.mark.parametrize("make_queue", [queue.Queue, queue.SimpleQueue])
@pytest.mark.parametrize("device", [DEVICE, "cpu"], ids=["device", "host"])
def test_a_thread_that_is_in_a_loop_already_is_followed(make_queue, device):
    jobs, answers, data = make_queue(), make_queue(), DATA.to(device)

    def serve():
        while jobs.get():
            if data is DATA:
                download()
            answers.put(int(data.sum()))
        answers.put(state_after_an_op())

    def pipeline():
        DATA.sin()
        jobs.put(True)
        answers.get()

    (thread := threading.Thread(target=serve)).start()
    try:
        profile = measure(pipeline)
    finally:
        jobs.put(False)
        thread.join()
    assert (profile.totals[1].min_count, profile.unobserved) == (2 * (data is DATA), ())
    assert answers.get() == (0, False)


def test_one_that_is_inside_a_mode_of_its_own_is_unobservable_but_on_cuda():
    jobs, answers = queue.Queue(), queue.Queue()

    def serve():
        with FlopCounterMode(display=False):
            while jobs.get():
                answers.put(DATA.cpu())

    (thread := threading.Thread(target=serve)).start()
    try:
        profile = measure(lambda: (DATA.sin(), jobs.put(True), answers.get()))
    finally:
        jobs.put(False)
        thread.join()
    verdict = budget(profile, to_host="*", max_count=0)
    assert verdict.actual == 1 if ON_GPU else "inside a PyTorch dispatch mode" in verdict.reason


@torch.library.custom_op("tests::meet", mutates_args=())
def meet(tensor: torch.Tensor) -> torch.Tensor:
    MEETING.wait()
    MEETING.wait()
    return tensor.clone()


MEETING = threading.Barrier(2, timeout=60)


@pytest.mark.parametrize("is_on_the_worker", [True, False])
def test_a_custom_op_may_wait_for_another_threads_ops(is_on_the_worker):
    def download_meanwhile():
        MEETING.wait()
        download()
        MEETING.wait()

    def pipeline():
        here, there = (download_meanwhile, partial(meet, DATA))[:: 1 if is_on_the_worker else -1]
        (thread := threading.Thread(target=there)).start()
        here()
        thread.join()

    assert budget(measure(pipeline), to_host="*", max_count=0).actual == 1


REQUESTS, REPLIES = queue.Queue(), queue.Queue()


@torch.library.custom_op("tests::next_request", mutates_args=())
def next_request(tensor: torch.Tensor) -> torch.Tensor:
    REPLIES.put(None)
    return torch.tensor(REQUESTS.get())


def test_a_thread_that_is_in_an_op_as_each_call_begins_is_followed():
    def wait():
        return next_request(torch.ones(1))

    def serve():
        while wait():
            DATA.cpu()

    def ask():
        REQUESTS.put(True)
        REPLIES.get()

    (thread := threading.Thread(target=serve)).start()
    REPLIES.get()
    try:
        profile = measure(ask, setup=ask)
    finally:
        REQUESTS.put(False)
        thread.join()
    assert (profile.totals[1].min_count, profile.unobserved) == (1, ())
