"""`pytest -p torch_standin.plugin` runs any PyTorch tests on the stand-in."""

from . import install

install()
