PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Extra requirements, such as PINS='pytest==8.4.*'.
PINS ?=
# More arguments for pytest, such as ARGS='-k budget'.
ARGS ?=
# The tests need no GPU and no CUDA toolkit, whichever wheel this is.
CUPY ?= cupy-cuda12x>=13.4,<15; sys_platform == "linux"
HALIDE ?= halide==21.*; sys_platform == "linux" and platform_machine == "x86_64"
# For the CPU build, which is far smaller, give pip an index that has it.
TORCH ?= torch==2.13.0
# JAX needs Python 3.12.
JAX ?= 'jax==0.12.*' flax optax
# The virtual GPU needs PyTorch's CUDA build, and its tests run other projects' models.
CUDA_TORCH ?= 'torch==2.14.*' torchvision transformers accelerate diffusers expecttest \
  'cupy-cuda13x==14.2.*'
CUDA_VENV ?= .venv-cuda
# For `make test-gpu`: a folder from `make gpu-wheels`, the Python that it is for, and the output.
WHEELS ?=
GPU_PYTHON ?= 3.12
RESULTS ?= build/gpu-results.txt
C_FILES := $(wildcard pytest_halprof/*/_*.c pytest_halprof/*/*/_*.c)
C_FOLDERS := $(addprefix pytest_halprof/,backends/cuda_runtime/native backends/torch/at_runtime/observer virtual_gpu/libcuda)
C_SOURCES := $(C_FILES) $(wildcard $(C_FOLDERS:=/*))
FROM_FOLDERS := $(foreach each,$(C_FOLDERS),$(dir $(each))_$(notdir $(each)).abi3.so)
# A driver that fails gives its compiler's log, which matters only if no other works.
doctor = $(BIN)/halprof doctor >$(VENV)/doctor.txt 2>&1
# Each process holds the device libraries, so more than a few gain little. Without bytecode, each of
# the many processes that the tests start would compile this package and pytest's plugins again.
pytest = PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto --maxprocesses=4 --dist=worksteal
demo = $(BIN)/pytest --halprof -rfEs --show-capture=no
install = $(BIN)/python -m pip install --quiet

.PHONY: demo demo-cuda test test-torch test-jax test-all test-virtual-gpu test-cuda-torch test-gpu
.PHONY: gpu-wheels helpers lint benchmark benchmark-jax benchmark-torch benchmark-cuda-torch benchmark-virtual-gpu

demo: $(VENV)/has-halide
	$(demo) -v -W ignore::pyopencl.CompilerWarning sample_pipelines/opencl sample_pipelines/with_halide
	@[ "$$(uname)" != Linux ] || $(MAKE) --no-print-directory demo-cuda

demo-cuda: $(VENV)/has-cupy
	$(demo) --halprof-virtual-gpu sample_pipelines/with_cupy
	@printf '\nNow the CUDA solver looks at its change after every step. The gate must fail.\n\n'
	CHECK_EVERY_STEP=1 $(demo) --halprof-virtual-gpu sample_pipelines/with_cupy/test_solver.py; [ $$? = 1 ]
	@printf '\nThe gate caught that regression, with no GPU.\n'

test: $(VENV)/has-test $(VENV)/has-cupy $(VENV)/has-halide
	$(pytest) --ignore=tests/torch_backend --ignore=tests/jax_backend $(ARGS)
	@echo "PyTorch and JAX are large. 'make test-all' adds PyTorch's tests, and 'make test-jax' runs JAX's."

test-torch: $(VENV)/has-test $(VENV)/has-cupy $(VENV)/has-torch
	$(pytest) tests/torch_backend tests/test_every_budget.py -k torch $(ARGS)

test-jax: $(VENV)/has-test $(VENV)/has-jax
	$(pytest) tests/jax_backend $(ARGS)

test-all: test test-torch

test-virtual-gpu: $(CUDA_VENV)/has-cuda-torch
	PYTHONDONTWRITEBYTECODE= $(CUDA_VENV)/bin/pytest --halprof-virtual-gpu tests/virtual_torch $(ARGS)

# These need only the virtual GPU's runtime, so they serve PyTorch from 2.6.
test-cuda-torch: $(CUDA_VENV)/has-cuda-torch
	PYTHONDONTWRITEBYTECODE= $(CUDA_VENV)/bin/pytest -p bare_gpu tests/cuda_torch $(ARGS)

# Installs nothing, so it needs no network. PYTHON must have CuPy, JAX or PyTorch.
test-gpu:
	-@$(MAKE) --no-print-directory --keep-going helpers
	$(PYTHON) tests/run_on_gpu.py --results '$(RESULTS)' $(if $(WHEELS),--wheels '$(WHEELS)')

gpu-wheels:
	$(PYTHON) -m pip download --quiet --only-binary=:all: --python-version=$(GPU_PYTHON) \
	  --dest '$(or $(WHEELS),build/wheels)' pytest msgspec filelock tabulate Jinja2 nvidia-ml-py

# As setup.py builds them, for a machine that cannot install this package.
helpers: $(C_FILES:.c=.abi3.so) $(FROM_FOLDERS)
compile = $(CC) -shared -fPIC -O2 -fvisibility=hidden $(filter %.c,$^) -o $@ \
  -I"$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')"

%.abi3.so: %.c
	$(compile)

%/_native.abi3.so: LINK_FLAGS = -ldl
%/_libcuda.abi3.so: LINK_FLAGS = -Wl,-soname,libcuda.so.1 -ldl
.SECONDEXPANSION:
$(FROM_FOLDERS): %.abi3.so: $$(wildcard $$(subst /_,/,$$*)/*.[ch])
	$(compile) -Wl,-Bsymbolic -pthread $(LINK_FLAGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# All of it takes over an hour. PARTS='overhead startup' picks some.
benchmark: $(VENV)/has-halide $(VENV)/has-cupy
	$(install) --editable '.[benchmark]' playwright reikna $(PINS)
	$(BIN)/python benchmarks/run.py $(PARTS)

benchmark-jax: $(VENV)/has-jax
	$(BIN)/python benchmarks/jax_launches.py

benchmark-torch: $(VENV)/has-torch
	$(BIN)/python benchmarks/torch_ops.py

benchmark-cuda-torch: $(CUDA_VENV)/has-cuda-torch
	$(CUDA_VENV)/bin/python benchmarks/torch_counting.py

benchmark-virtual-gpu: $(CUDA_VENV)/has-cuda-torch
	$(CUDA_VENV)/bin/python benchmarks/virtual_gpu.py $(PARTS)

$(CUDA_VENV)/has-cuda-torch: pyproject.toml setup.py $(C_SOURCES)
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip install --quiet --no-cache-dir --editable '.[test]' $(CUDA_TORCH)
	touch $@

# Where PoCL from PyPI fails, it could hide a driver that works. `doctor` names what to install.
$(VENV)/has-device: pyproject.toml setup.py $(C_SOURCES)
	$(PYTHON) -m venv $(VENV)
	$(install) --editable '.[pocl]' $(PINS)
	@$(doctor) || { \
	  $(BIN)/python -m pip uninstall --quiet --yes pocl-binary-distribution; \
	  $(doctor) || { cat $(VENV)/doctor.txt; false; }; }
	touch $@

$(VENV)/has-test $(VENV)/has-lint: $(VENV)/has-%: $(VENV)/has-device
	$(install) --editable '.[$*]' $(PINS)
	touch $@

$(VENV)/has-cupy: $(VENV)/has-device
	$(install) '$(CUPY)'
	touch $@

$(VENV)/has-halide: $(VENV)/has-device
	$(install) '$(HALIDE)'
	touch $@

$(VENV)/has-jax: $(VENV)/has-device
	$(install) $(JAX)
	touch $@

$(VENV)/has-torch: $(VENV)/has-device
	$(install) '$(TORCH)'
	touch $@
