PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Extra requirements, such as PINS='pytest==8.4.*'.
PINS ?=
install = $(BIN)/python -m pip install --quiet

.PHONY: demo test lint benchmark

demo: $(VENV)/has-device
	$(BIN)/pytest --halprof sample_pipelines

test: $(VENV)/has-test
	$(BIN)/pytest

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/has-test
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/gate.py

# Where PoCL from PyPI fails, it could hide a driver that works. `doctor` names what to install.
$(VENV)/has-device: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(install) --editable '.[pocl]' $(PINS)
	$(BIN)/halprof doctor || { \
	  $(BIN)/python -m pip uninstall --quiet --yes pocl-binary-distribution; \
	  $(BIN)/halprof doctor; }
	touch $@

$(VENV)/has-test $(VENV)/has-lint: $(VENV)/has-%: $(VENV)/has-device
	$(install) --editable '.[$*]' $(PINS)
	touch $@
