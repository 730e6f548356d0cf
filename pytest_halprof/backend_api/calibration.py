"""The fixed work that measures a device's speed, in C that OpenCL and CUDA both accept.

Baselines hold its times. A change here needs new names for them in the baseline's format.
"""

# Too large for a processor's caches, as most copies that take a measurable time are.
COPY_BYTES = 4 * 2**20
KERNEL_BYTES = 2**20
GROUP = 64

# Many independent loads and scalar steps: of the kernels tried, this kind suffers most from a
# busy neighbour, so it bounds what the neighbour can do to the user's.
BODY = """
    float sum = 0;
    for (int k = 0; k < steps; k++) {
        int left = i - (k & 255), right = i + 3 * (k & 255);
        left = left < 0 ? 0 : left < n ? left : n - 1;
        right = right < 0 ? 0 : right < n ? right : n - 1;
        int far = (left & 4095) * (right & 4095);
        far = far < n ? far : n - 1;
        sum += in[left] * in[right] + in[far];
    }
    out[i] = sum;
"""


def work_items(compute_units: int) -> int:
    """Enough to fill the device, with a float each."""
    return min(max(compute_units, 2) * 2048, KERNEL_BYTES // 4)
