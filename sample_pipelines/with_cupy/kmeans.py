"""Lloyd's algorithm for k-means."""

import os

import cupy as cp
import numpy as np

# The switch: select each cluster's points with a mask. No copy is written anywhere,
# but CuPy reads 4 bytes back each time to learn how large the selection is.
MEAN_BY_MASK = os.environ.get("MEAN_BY_MASK") == "1"


def assign(points: cp.ndarray, centres: cp.ndarray) -> cp.ndarray:
    offsets = points[:, None] - centres
    return (offsets * offsets).sum(axis=2).argmin(axis=1)


def move_centres(points: cp.ndarray, labels: cp.ndarray, centres: cp.ndarray) -> None:
    if MEAN_BY_MASK:
        for cluster in range(len(centres)):
            centres[cluster] = points[labels == cluster].mean(axis=0)
    else:
        members = (labels[:, None] == cp.arange(len(centres))).astype(points.dtype)[:, :, None]
        centres[:] = (members * points[:, None]).sum(axis=0) / members.sum(axis=0)


def kmeans(data: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    points, centres = cp.asarray(data), cp.asarray(start)
    for _ in range(steps):
        move_centres(points, assign(points, centres), centres)
    return centres.get()
