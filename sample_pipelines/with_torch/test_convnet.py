import copy

import pytest

pytest.importorskip("torch", reason="needs PyTorch and an accelerator")

import torch

from .convnet import ConvNet, classify, train


@pytest.fixture
def device():
    if not torch.accelerator.is_available():
        pytest.skip("needs an accelerator, since its baseline is of copies")
    return torch.accelerator.current_accelerator()


@pytest.fixture
def batches():
    torch.manual_seed(0)
    return [(torch.rand(16, 1, 16, 16), torch.randint(10, (16,))) for _ in range(4)]


@pytest.mark.halprof_budget(to_host="*", within="ConvNet", max_count=0)
def test_classify(halprof, batches, device):
    model, images = ConvNet().eval(), batches[0][0]
    halprof.budget(func="features.0", max_time="2s")  # Loose enough for any machine.

    labels = halprof(classify, copy.deepcopy(model).to(device), images, device)

    assert torch.equal(labels, classify(model, images, "cpu"))


def test_train(halprof, batches, device):
    model = ConvNet().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    untrained = train(model, optimizer, batches, device)
    halprof.budget(func="features.backward", max_time="2s")

    assert halprof(train, model, optimizer, batches, device) < untrained
