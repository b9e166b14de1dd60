PYTHON ?= python3
BIN := .venv/bin
INSTALL_INPUTS := setup.cfg setup.py pyproject.toml dots/_os/observer.c $(wildcard apps/dots_sat/hooks/* apps/dots_mining/kernels/*.* apps/dots_mining/kernels/*/*.*)

.PHONY: demo test test-full test-cluster test-devices test-install test-peers test-long test-sanitizers lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q -n 3

test-full: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m full

# Needs root, and the Debian packages that .ci/run lists.
test-cluster: .venv/installed-dev .venv/installed-cluster-tests .venv/installed-postgres .venv/installed-ray
	$(BIN)/pytest -q -m cluster

# Needs an OpenCL device, such as Debian's pocl-opencl-icd, and oclgrind. DOTS_TEST_DEVICE=cuda
# runs the same tests on a CUDA card.
test-devices: .venv/installed-dev .venv/installed-cuda .venv/installed-opencl
	$(BIN)/pytest -q -n 2 -m device

test-install: .venv/installed-dev
	$(BIN)/pytest -q -m install

# Needs Debian's libpython3.11-testsuite.
test-peers: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m peers

# Needs what test-cluster does.
test-long: .venv/installed-dev .venv/installed-postgres
	DOTS_TEST_LONG=1 $(BIN)/pytest -q -n 2 -m "" tests/system/conformance tests/system/runtime/test_hosts.py

# The mining kernels under AddressSanitizer and UBSan, in a copy of their package.
test-sanitizers: .venv/installed-dev
	rm -rf build/sanitized && mkdir -p build/sanitized
	cp -r apps/dots_mining build/sanitized && rm -f build/sanitized/dots_mining/*.so
	g++ -std=c++17 -O1 -g -shared -fPIC -ffp-contract=off -DDOTS_SOURCES=sanitized \
		-fsanitize=address,undefined -fno-sanitize-recover=all $$($(BIN)/python -m pybind11 --includes) \
		apps/dots_mining/kernels/module.cpp -o build/sanitized/dots_mining/_kernels.so
	export PYTHONPATH=build/sanitized ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" && \
		$(BIN)/python -c 'from dots_mining._kernels import SOURCES; assert SOURCES == "sanitized"' && \
		$(BIN)/pytest -q -n 2 -m "" tests/unit/mining/test_kernels.py tests/unit/mining/test_results.py \
			&& $(BIN)/pytest -q -n 2 tests/unit/mining/test_asking.py

lint: .venv/installed-dev .venv/installed-postgres
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict dots commander apps
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-bench .venv/installed-opencl
	$(BIN)/python benchmarks/runtime.py
	$(BIN)/python benchmarks/recursion.py
	$(BIN)/python benchmarks/pipelines.py
	$(BIN)/python benchmarks/reliability.py
	$(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/footprints.py
	$(BIN)/python benchmarks/dashboard.py
	$(BIN)/python benchmarks/sat.py
	$(BIN)/python benchmarks/mining.py
	$(BIN)/python benchmarks/fault_tolerance.py
	$(BIN)/python benchmarks/devices.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(INSTALL_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-%: $(INSTALL_INPUTS) | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
