SHELL := bash
PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv pip install -q --system-certs
INSTALL_INPUTS := setup.cfg setup.py pyproject.toml $(wildcard dots/_os/observer/* apps/dots_sat/hooks/* apps/dots_mining/kernels/*.* apps/dots_mining/kernels/*/*.*)

.PHONY: demo test test-full test-cluster test-devices test-install test-peers test-long test-sanitizers \
	docs test-windows test-pythons test-cross lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q -n 3

# FULL_OPTIONS go to pytest, to choose fewer.
test-full: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m full $(FULL_OPTIONS)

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

# Needs Debian's wine and wine64, and micromamba. WINDOWS_TESTS chooses fewer.
WINDOWS_TESTS ?= tests/system/platforms/test_core.py tests/system/runtime/test_forks.py \
	tests/system/adapters/test_executor.py -k 'not dask and not shutdown_waits'
test-windows: .venv/installed-dev
	set -o pipefail; .ci/wine -m pytest -q -p no:cacheprovider $(WINDOWS_TESTS) </dev/null 2>&1 | cat
	$(BIN)/pytest -q -m wine tests/system/platforms

# Keys read bytecode. The last environment has each dependency's lowest version. Needs micromamba.
KEY_TESTS := tests/unit/runtime tests/system/conformance tests/system/runtime/test_key_code.py \
	tests/system/runtime/test_user_code.py \
	tests/system/platforms/test_core.py::test_roundabout_reads_count_too
test-pythons: $(addprefix build/,python3.12/ready python3.13/ready python3.14/ready lowest/ready)
	for each in $(^D); do $$each/bin/python -m pytest -q -n 3 $(KEY_TESTS) || exit; done
	build/lowest/bin/python -m pytest -q -n 3 tests/system/platforms/test_core.py \
		tests/unit/mining/test_exports.py tests/unit/mining/test_results.py

# The compiled parts for Windows and aarch64. Needs what .ci/cross says.
test-cross: .venv/installed-dev
	.ci/cross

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

# The manual as a site, in build/site.
docs: .venv/installed-dev
	$(BIN)/mkdocs build

lint: .venv/installed-dev .venv/installed-postgres
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict dots commander apps
	$(BIN)/mypy --strict --platform win32 --follow-imports silent dots/_os/win*.py apps/_dots_apps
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

# Installing '.[extra]' would compile the kernels again.
.venv/installed-%: .venv/installed
	$(BIN)/python .ci/requirements.py $* >$@.txt
	$(BIN)/pip install -q -r $@.txt
	touch $@

# Without C++, as their tests need no miners.
build/python%/ready: $(INSTALL_INPUTS) | .venv/installed-dev
	[ -d $(@D) ] || micromamba create -qy -p $(abspath $(@D)) -c conda-forge python=$*
	CXX=none $(UV) --python $(@D)/bin/python -e '.[dev]'
	touch $@

# It shares the parts that were built for .venv.
build/lowest/ready: $(INSTALL_INPUTS) | .venv/installed-dev
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python .ci/requirements.py | sed 's/>=/==/' >$(@D)/lowest.txt
	CXX=none $(UV) --python $(@D)/bin/python -e '.[dev]' -c $(@D)/lowest.txt
	touch $@
