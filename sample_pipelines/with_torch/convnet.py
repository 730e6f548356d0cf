"""A small convolutional network, its inference and its training."""

import os

import torch
from torch import nn

# The switch: log the loss in the inner loop.
# Each entry reads 4 bytes back, and makes the host wait for the device.
LOG_EVERY_STEP = os.environ.get("LOG_EVERY_STEP") == "1"


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU()
        )
        self.classifier = nn.Linear(16, 10)

    def forward(self, images):
        return self.classifier(self.features(images).mean((2, 3)))


@torch.inference_mode()
def classify(model, images, device):
    labels = model(images.to(device)).argmax(1)
    return labels.cpu()


def train(model, optimizer, batches, device):
    """Returns the mean loss."""
    loss_sum, log = torch.zeros((), device=device), []
    for images, labels in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        loss_sum += loss.detach()
        if LOG_EVERY_STEP:
            log.append(loss.item())
    return loss_sum.item() / len(batches)
