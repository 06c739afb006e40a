PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Tests and benchmarks start hundreds of processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

# CUDA 13 needs driver 580 or later, and CUDA 12 needs 525.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 -o '^[0-9]*')
CUDA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || { [ $(DRIVER) -ge 525 ] && echo cuda12; }))

# NVRTC compiles the kernels in the tests, so they need a CUDA extra even with no GPU.
TEST_TOOLS := $(VENV)/.has-test $(VENV)/.has-$(or $(CUDA),cuda13)

# oneDNN is a reference and a peer. pip has no build of it, so it comes from conda-forge.
export ONEDNN_PREFIX ?= $(CURDIR)/.tools/onednn
# So does what drives Firefox, which Debian lacks.
export GECKODRIVER ?= $(CURDIR)/.tools/geckodriver/bin/geckodriver

# The lowest versions that pyproject.toml allows, and the tests that lean most on them.
FLOORS := .tools/floors
FLOOR_TESTS := tests/deploy/test_smoke.py tests/engine/test_cases.py tests/engine/test_arrays.py \
	tests/engine/test_casts.py tests/commands/test_dumps.py tests/http/test_routes.py

.PHONY: serve test test-all test-extended test-floors test-container lint
.PHONY: bench bench-http bench-pack bench-folders soak

serve: $(VENV)/.has-$(or $(CUDA),cpu)
	$(BIN)/tilecast serve $(ARGS)

test: $(TEST_TOOLS)
	$(BIN)/python -m pytest -n auto -m "not extended" $(ARGS)

test-all: test test-extended

test-extended: $(TEST_TOOLS) $(VENV)/.has-test-all $(VENV)/.has-triton $(ONEDNN_PREFIX) $(GECKODRIVER)
	$(BIN)/python -m pytest -n auto -m extended $(ARGS)

test-floors: $(FLOORS)/.has-floors
	$(FLOORS)/bin/python -m pytest -n auto $(FLOOR_TESTS) -k "not (test_casts and llvm)" $(ARGS)

test-container: $(VENV)/.has-cpu
	$(BIN)/python -m tests.deploy.container $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench $(ONEDNN_PREFIX)
	$(BIN)/python -m benchmarks.cpu $(ARGS)
	$(BIN)/python -m benchmarks.cpu --cases large
	$(BIN)/python -m benchmarks.scaled
	$(BIN)/python -m benchmarks.quantize
	$(BIN)/python -m benchmarks.everyday
	$(BIN)/python -m benchmarks.sweep
	$(BIN)/python -m benchmarks.overheads

bench-http: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.http_speed $(ARGS)
	$(BIN)/python -m benchmarks.http_pipeline $(ARGS)

bench-pack: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.pack $(ARGS)

bench-folders: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.folders $(ARGS)

soak: $(VENV)/.has-test
	$(BIN)/python -m benchmarks.soak $(ARGS)

# Without micromamba these fail, and the tests that need the tool say that they are skipped.
$(ONEDNN_PREFIX):
	-micromamba create --yes --quiet --prefix $@ --channel conda-forge onednn=3.13

$(GECKODRIVER):
	-micromamba create --yes --quiet --prefix $(@:/bin/geckodriver=) --channel conda-forge geckodriver=0.37

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(FLOORS)/.has-floors: pyproject.toml tests/deploy/floors.py
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) tests/deploy/floors.py > $(FLOORS)/constraints.txt
	$(FLOORS)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		-c $(FLOORS)/constraints.txt -e '.[test]'
	@touch $@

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
