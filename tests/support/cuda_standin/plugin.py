"""`pytest -p cuda_standin.plugin` runs any CuPy tests on the stand-in."""

from . import install

install()
