PYTHON ?= python3
BIN := .venv/bin
INSTALL_INPUTS := setup.cfg setup.py pyproject.toml $(wildcard apps/dots_mining/kernels/*)

.PHONY: demo test test-cluster lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

# Needs root, iproute2 and nftables.
test-cluster: .venv/installed-dev
	$(BIN)/pytest -q -m cluster

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict dots commander apps
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-bench
	$(BIN)/python benchmarks/runtime.py
	$(BIN)/python benchmarks/reliability.py
	$(BIN)/python benchmarks/sat.py
	$(BIN)/python benchmarks/mining.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(INSTALL_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-%: $(INSTALL_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
