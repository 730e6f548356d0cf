"""Other projects' models, unedited."""

from functools import partial

import pytest
import torch
import torchvision

import outside_models
from torch_compare import assert_same, with_gradients


@pytest.mark.parametrize("use", [outside_models.infer, outside_models.train])
@pytest.mark.parametrize("model", outside_models.TINY)
def test_it_gives_the_cpus_results(model, use):
    net, x, call = model()
    assert_same(partial(use, call), net, x)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"cache_implementation": "static"}])
def test_generation_gives_the_cpus_tokens(options):
    net, prompt, _ = outside_models.llama()
    assert_same(lambda net, x: net.generate(x, max_new_tokens=5, **options), net.eval(), prompt)


def test_a_diffusion_pipeline():
    from diffusers import DDIMPipeline, DDIMScheduler

    pipeline = DDIMPipeline(outside_models.unet()[0], DDIMScheduler())
    options = {"num_inference_steps": 2, "output_type": "np"}
    images = [
        pipeline.to(device)(generator=torch.Generator().manual_seed(0), **options).images
        for device in ("cpu", "cuda")
    ]
    assert images[1] == pytest.approx(images[0], abs=1e-3)


def test_torchvisions_own_kernels():
    def detect(image, boxes, scores):
        kept = boxes[torchvision.ops.nms(boxes, scores, 0.3)]
        return torchvision.ops.roi_align(image, [kept], 2)

    corners = 4 * torch.rand(20, 2)
    image, boxes = torch.randn(1, 2, 8, 8, requires_grad=True), torch.cat([corners, corners + 3], 1)
    assert_same(with_gradients(detect), image, boxes, torch.rand(20))
