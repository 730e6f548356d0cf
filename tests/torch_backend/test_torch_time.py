"""Time lands on the module that caused it."""

import threading
import time

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from profiling import funcs, measure, paths, slot, spend
from torch_device import DEVICE, ON_GPU, heavy_matrix

# CUDA does not implement the general class.
Graph = torch.cuda.CUDAGraph if DEVICE.type == "cuda" else getattr(torch.accelerator, "Graph", None)
WEIGHT = heavy_matrix()


class Heavy(nn.Module):
    def forward(self, tensor):
        return tensor @ WEIGHT


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.block = nn.Tanh(), nn.Sequential(Heavy(), nn.ReLU())

    def forward(self, tensor):
        return self.block(self.first(tensor)).sum()


def seconds(profile, name):
    return slot(profile, "func", name).time_s


def product_seconds():
    """By hand."""
    return measure(lambda: WEIGHT @ WEIGHT, calibrates=False).wall_s


def test_a_product_before_a_download_is_attributed_to_its_module_forward_and_backward():
    net, image = Net(), heavy_matrix().requires_grad_()

    def step():
        image.grad = None
        loss = net(image)
        loss.cpu()
        loss.backward()
        return image.grad[0].cpu()

    profile = measure(step)
    heavy = [seconds(profile, name) for name in ("block.0", "block.0.backward")]
    light = [
        seconds(profile, f"{m}{way}") for m in ("first", "block.1") for way in ("", ".backward")
    ]
    assert min(heavy) > 5 * max(*light, profile.totals[1].time_s)
    assert min(heavy) > product_seconds() / 2
    assert {
        "step/Net/Net.forward/block/block.0/Heavy.forward/mm",
        "step/backward/Net.backward/block.backward/block.0.backward/mm",
        "step/backward/Net.backward/first.backward/tanh_backward",
    } <= set(paths(profile))
    assert slot(profile, "func", "block.backward").count == 1
    assert profile.warnings == ()


def unseen_product(*_):
    """Like a Triton kernel, it passes no dispatch mode."""
    with torch._C._DisableTorchDispatch():
        return [WEIGHT @ WEIGHT]


def test_a_func_that_runs_no_op_that_we_see_still_has_its_device_time():
    assert seconds(measure(unseen_product), "unseen_product") > product_seconds() / 2


def test_compiled_code_that_takes_its_tensors_in_a_dict_is_filed_under_their_device():
    @torch.compile(backend=lambda graph, examples: unseen_product)
    def region(batch):
        return {"product": batch["image"] @ batch["image"]}

    assert measure(region, {"image": WEIGHT}).backends == ("torch",)


def test_the_wall_time_includes_the_wait_for_the_device():
    profile = measure(lambda: WEIGHT @ WEIGHT)
    assert profile.wall_s > slot(profile, "kernel", "mm").time_s / 2
    assert profile.pending_s > profile.wall_s / 2
    assert profile.reference.kernel_s


@pytest.mark.skipif(DEVICE.type != "cuda", reason="only CUDA's events are used")
def test_an_op_is_timed_by_events_and_the_host_code_around_it_is_not():
    def stage():
        time.sleep(0.2)
        return WEIGHT[0] + 1

    profile = measure(stage, rounds=2)
    kernel, func = slot(profile, "kernel", "add"), slot(profile, "func", "stage")
    assert (kernel.clock, profile.clock) == ("device", "device")
    assert 0 < kernel.time_s <= func.device_s < func.time_s / 10
    assert kernel.time_s < 100e-6


@pytest.mark.skipif(DEVICE.type != "cuda", reason="only CUDA's events are used")
def test_an_op_is_not_waited_for_midway_and_one_of_other_ops_is_timed_whole():
    was_idle = []

    @torch.library.custom_op("halprof_tests::squared", mutates_args=())
    def squared(matrix: torch.Tensor) -> torch.Tensor:
        product = matrix @ matrix
        was_idle.append(torch.cuda.current_stream().query())
        return product

    (kernel,) = [s for s in measure(squared, WEIGHT).slots if s.kind == "kernel"]
    assert not all(was_idle[:7])
    assert (kernel.clock, kernel.time_s > product_seconds() / 2) == ("host", True)


@pytest.mark.skipif(DEVICE.type != "cuda", reason="only NVIDIA's cache is known")
def test_a_cold_cache_changes_no_count():
    profiles = [measure(torch.tanh, WEIGHT, cold_cache=is_cold) for is_cold in (False, True)]
    assert [profile.cold_cache for profile in profiles] == [False, True]
    assert profiles[0].counts == profiles[1].counts


def test_inference_mode_has_the_same_slots():
    net = nn.Sequential(nn.Linear(4, 4), nn.Flatten(), nn.LogSoftmax(1)).to(DEVICE)
    batch = torch.ones(2, 3, 4).to(DEVICE)
    found = []
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            found.append(paths(measure(net, batch)))
    assert found[0] == found[1]
    assert found[0][:3] == [
        "Sequential",
        "Sequential/Sequential.0",
        "Sequential/Sequential.0/addmm",
    ]


def test_work_on_a_side_stream_is_attributed_to_its_func():
    stream = torch.Stream(DEVICE)

    def aside():
        with stream:
            return WEIGHT @ WEIGHT

    def after():
        return WEIGHT[0] + 1

    profile = measure(lambda: (aside(), after()))
    assert seconds(profile, "aside") > 5 * seconds(profile, "after")
    assert profile.wall_s > seconds(profile, "aside") / 2


@pytest.mark.skipif(not Graph, reason="it came with PyTorch 2.12")
def test_a_capture_is_not_spoilt_and_its_replay_is_one_kernel():
    stream, other, heavy = torch.Stream(DEVICE), torch.Stream(DEVICE), Heavy()
    with stream:
        heavy(WEIGHT)  # cuBLAS cannot start up during a capture.

    def elsewhere():
        pass

    def capture():
        graph = Graph()
        with stream:
            graph.capture_begin()
            with other:
                elsewhere()
            result = heavy(WEIGHT)
            graph.capture_end()
        return graph, result

    def replay(graph, result):
        graph.replay()
        return result[0, 0].item()

    profile = measure(lambda: replay(*capture()))
    (kernel,) = [s for s in profile.slots if s.kind == "kernel" and s.name in ("mm", "<graph>")]
    assert (kernel.name, kernel.func, kernel.count) == ("<graph>", "replay", 1)
    assert kernel.time_s > 5 * profile.totals[1].time_s
    assert kernel.time_s > product_seconds() / 2


@pytest.mark.skipif(ON_GPU, reason="it begins the capture behind PyTorch's back")
def test_nothing_is_counted_or_waited_for_on_a_stream_that_is_being_captured():
    from torch_standin import streams

    stream = torch.Stream(DEVICE)

    def pipeline():
        WEIGHT.cos()
        with stream:
            streams.answer(streams.BEGIN, stream.stream_id, 0)
            WEIGHT.sin()
        WEIGHT.tan()
        streams.answer(streams.END, stream.stream_id, 0)

    kernels = [slot for slot in measure(pipeline).slots if slot.kind == "kernel"]
    assert [(slot.name, slot.time_s is None) for slot in kernels] == [("cos", False), ("tan", True)]


def test_a_checkpoint_is_computed_again_under_the_backward_pass():
    net, image = Net(), heavy_matrix().requires_grad_()
    profile = measure(lambda: checkpoint(net, image, use_reentrant=False).backward(), rounds=1)
    assert slot(profile, "func", "block.0").count == 2
    assert any("/backward/" in path and path.endswith("/block.0") for path in paths(profile))


def test_a_module_on_a_worker_thread_is_timed():
    def pipeline():
        worker = threading.Thread(target=Heavy(), args=(WEIGHT,))
        worker.start()
        worker.join()

    profile = measure(pipeline)
    assert seconds(profile, "Heavy") > product_seconds() / 2
    assert (slot(profile, "kernel", "mm").count, profile.warnings) == (1, ())


class Slow(nn.Module):
    def __init__(self, milliseconds):
        super().__init__()
        self.milliseconds = milliseconds

    def forward(self, tensor):
        spend(self.milliseconds)
        result = tensor * 2
        result.register_hook(lambda _: spend(1))
        return result


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = Slow(3), Slow(5)

    def forward(self, tensor):
        return self.decoder(self.encoder(tensor))


LEAF = torch.ones(2, requires_grad=True)


def test_a_model_on_the_cpu_has_its_modules_times_and_no_copy_totals():
    profile = measure(Pair(), LEAF, scripted=True)
    assert {"Pair": (1, 8), "encoder": (1, 3), "decoder": (1, 5)}.items() <= funcs(profile).items()
    assert (profile.backends, [total.kind for total in profile.totals]) == ((), ["wall"])


def test_a_part_that_is_called_by_itself_keeps_its_path():
    model = Pair()
    assert funcs(measure(lambda: model.decoder(LEAF), scripted=True))["decoder"] == (1, 5)


def test_two_models_of_one_class_are_apart_and_new_ones_keep_their_names():
    profile = measure(lambda a, b: b(a(LEAF)), setup=lambda: ((Pair(), Pair()), {}), scripted=True)
    found = funcs(profile)
    assert [found[name] for name in ("Pair", "Pair#2", "Pair#2.encoder")] == [
        (1, 8),
        (1, 8),
        (1, 3),
    ]
    assert all(s.min_count == s.count for s in profile.slots)


def test_a_module_that_is_called_twice_has_two_backward_calls():
    twice = Slow(0)
    profile = measure(lambda: twice(twice(LEAF)).sum().backward(), scripted=True)
    assert slot(profile, "func", "Slow.backward").count == 2


def test_an_optimizers_step_is_a_func():
    weight = nn.Parameter(torch.ones(2).to(DEVICE))
    weight.grad = torch.ones_like(weight)
    assert paths(measure(torch.optim.SGD([weight], foreach=False).step)) == [
        "SGD.step",
        "SGD.step/add_",
    ]


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_an_error_that_is_caught_leaves_the_funcs_in_order(where):
    def fail(*_):
        raise ValueError

    class Failing(nn.Module):
        def forward(self, tensor):
            result = fail() if where == "forward" else (tensor * 2).sum()
            result.grad_fn.register_hook(fail)
            return result

    def after():
        pass

    def pipeline():
        with pytest.raises(ValueError):  # noqa: PT011
            Failing()(LEAF).backward()
        after()

    assert paths(measure(pipeline))[-1] == "pipeline/after"
