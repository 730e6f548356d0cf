import os

import jax

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Some tests start processes.
jax.config.update("jax_num_cpu_devices", 2)
