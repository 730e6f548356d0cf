import os

pytest_plugins = ["pytester"]

# With more threads, PoCL flips between using one core and several, and times get two modes.
os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", "1")
