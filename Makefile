PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# CUDA 13 needs driver 580 or later, and CUDA 12 needs 525.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 -o '^[0-9]*')
CUDA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || { [ $(DRIVER) -ge 525 ] && echo cuda12; }))

# NVRTC compiles the kernels in the tests, so they need a CUDA extra even with no GPU.
TEST_TOOLS := $(VENV)/.has-test $(VENV)/.has-$(or $(CUDA),cuda13)

# oneDNN is a reference and a peer. pip has no build of it, so it comes from conda-forge.
export ONEDNN_PREFIX ?= $(CURDIR)/.tools/onednn

.PHONY: serve test test-all test-extended test-container lint bench bench-http bench-pack soak

serve: $(VENV)/.has-$(or $(CUDA),cpu)
	$(BIN)/tilecast serve $(ARGS)

test: $(TEST_TOOLS)
	$(BIN)/python -m pytest -n auto -m "not extended" $(ARGS)

test-all: test test-extended

test-extended: $(TEST_TOOLS) $(VENV)/.has-test-all $(VENV)/.has-triton $(ONEDNN_PREFIX)
	$(BIN)/python -m pytest -n auto -m extended $(ARGS)

test-container: $(VENV)/.has-cpu
	$(BIN)/python -m tests.deploy.container $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench $(ONEDNN_PREFIX)
	$(BIN)/python -m benchmarks.cpu $(ARGS)
	$(BIN)/python -m benchmarks.overheads

bench-http: $(VENV)/.has-cpu
	$(BIN)/python -m benchmarks.http_speed $(ARGS)

bench-pack: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.pack $(ARGS)

soak: $(VENV)/.has-cpu
	$(BIN)/python -m benchmarks.soak $(ARGS)

# Without micromamba this fails, and what needs oneDNN says that it is skipped.
$(ONEDNN_PREFIX):
	-micromamba create --yes --quiet --prefix $@ --channel conda-forge onednn=3.13

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-cpu: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

# Its own requirements would hold ml_dtypes at an older release than users get.
$(VENV)/.has-triton: constraints.txt | $(BIN)/python
	$(PIP) --no-deps tritonclient
	@touch $@

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[$*]'
	@touch $@
