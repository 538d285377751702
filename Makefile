# Each target sets up what it needs in .venv. Choose the interpreter with `make test PYTHON=python3.12 VENV=.venv312`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COLAB := .venv-colab
OLDEST := .venv-oldest
GPU_VENV ?= .venv-gpu
GPU_JAX ?= 0.12.2
GPU_CARD ?= H100

.PHONY: demo test test-slow docs test-oldest test-colab lint bench gpu-compile

demo: $(VENV)/installed
	$(BIN)/sleepjax demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n auto --dist loadfile -m "not slow"

# The long statistical tests. The notebooks run in `docs` and in `test-colab`.
test-slow: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m slow --ignore tests/test_notebooks.py

# The site, in site/html. It runs the notebooks, and fails on any warning.
docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs --doctree-dir site/trees . site/html

# The tests that lean most on libraries, and on how JAX traces and compiles.
PART := -m "not slow" tests/io tests/plots tests/protocol tests/results/test_summary.py tests/results/test_table.py \
	tests/compiler/test_compiling.py tests/compiler/test_lanes.py tests/live/test_files.py \
	$(addprefix tests/engine/test_,$(addsuffix .py,changed_code storage types))

# On the oldest Python, and the oldest version of every dependency, that pyproject.toml allows.
test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest -q -n auto $(PART)

# With the notebooks, on Colab's versions of Python and of every dependency.
test-colab: $(COLAB)/installed
	$(COLAB)/bin/python -m pytest -q -n auto $(PART)
	$(COLAB)/bin/python -m pytest -q -n auto tests/test_notebooks.py

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.speed

# Compiles for a GPU on Linux, with none: `make gpu-compile GPU_CARD=T4 GPU_JAX=0.11.1 ARGS="UCB Exp3 --arms 16"`.
gpu-compile: $(GPU_VENV)/installed-cuda-$(GPU_JAX)
	$(GPU_VENV)/bin/python -m benchmarks.gpu_compile --card $(GPU_CARD) $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sleepjax needs Python 3.11 or later: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@

$(OLDEST)/installed: pyproject.toml
	python=$$(bash .ci/find-python 3.11 $(OLDEST)-python) && "$$python" -m venv --clear $(OLDEST)
	sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml >$(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --no-compile --constraint $(OLDEST)/constraints.txt --editable '.[test]'
	@touch $@

$(COLAB)/installed: pyproject.toml .ci/colab-constraints.txt
	python=$$(bash .ci/find-python 3.13 $(COLAB)-python) && "$$python" -m venv --clear $(COLAB)
	$(COLAB)/bin/pip install --quiet --no-compile --constraint .ci/colab-constraints.txt --editable '.[test]'
	@touch $@

$(GPU_VENV)/installed-cuda-$(GPU_JAX): pyproject.toml
	rm -f $(GPU_VENV)/installed-cuda*
	python=$$(bash .ci/find-python 3.12 $(GPU_VENV)-python) && "$$python" -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/pip install --quiet --no-compile --editable . jax==$(GPU_JAX) jax-cuda13-plugin==$(GPU_JAX) \
		'nvidia-cuda-nvcc==13.*' 'nvidia-cuda-runtime==13.*'
	@touch $@
