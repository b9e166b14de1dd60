SHELL := bash
PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv pip install -q --system-certs
INSTALL_INPUTS := setup.cfg setup.py pyproject.toml $(wildcard dots/_os/observer/* apps/dots_sat/hooks/* apps/dots_mining/kernels/*.* apps/dots_mining/kernels/*/*.*)

# With SAMPLE=1, as in CI, each of the targets from test-cluster on leaves out its longest tests.
CHOSEN := $(if $(SAMPLE),and not slow and not full)
OTHERS := cluster or device or install or libraries or peers or wine

.PHONY: demo test test-slow test-full test-cluster test-devices test-install test-peers test-long test-sanitizers \
	test-libraries docs test-windows test-pythons test-cross lint bench

demo: .venv/installed-sat
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q -n 3

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -n 3 -m "slow and not (full or $(OTHERS))"

# FULL_OPTIONS go to pytest, to choose fewer.
test-full: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m "full and not ($(OTHERS))" $(FULL_OPTIONS)

# Needs root, and the Debian packages that .ci/run lists.
test-cluster: .venv/installed-dev .venv/installed-cluster-tests .venv/installed-postgres .venv/installed-ray
	$(BIN)/pytest -q -m "cluster $(if $(SAMPLE),and not full)"

# Needs an OpenCL device, such as Debian's pocl-opencl-icd, and oclgrind. DOTS_TEST_DEVICE=cuda
# runs the same tests on a CUDA card.
test-devices: .venv/installed-dev .venv/installed-cuda .venv/installed-opencl
	$(BIN)/pytest -q -n 2 -m "device $(CHOSEN)"

test-install: .venv/installed-dev
	$(BIN)/pytest -q -m "install $(CHOSEN)"

# Needs Debian's libpython3.11-testsuite.
test-peers: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m "peers $(CHOSEN)"

# Needs `unshare` and `ip`. The whole catalogue takes some 6 GB.
LIBRARIES := build/libraries-$(if $(SAMPLE),sample,all)
test-libraries: $(LIBRARIES)/ready
	$(LIBRARIES)/bin/python -m pytest -q -n 2 -m "libraries $(if $(SAMPLE),and not full)" tests/system/libraries

# Needs what test-cluster does.
test-long: .venv/installed-dev .venv/installed-postgres
	DOTS_TEST_LONG=1 $(BIN)/pytest -q -n 2 -m "" tests/system/conformance tests/system/runtime/test_hosts.py

# Needs Debian's wine and wine64, and micromamba. WINDOWS_TESTS chooses fewer.
ifdef SAMPLE
WINDOWS_TESTS ?= tests/system/platforms/test_core.py -k 'readmes or what_it_used or checkpoint'
else
WINDOWS_TESTS ?= tests/system/platforms/test_core.py tests/system/runtime/test_forks.py \
	tests/system/adapters/test_executor.py -k 'not dask and not shutdown_waits'
endif
test-windows: .venv/installed-dev
	set -o pipefail; .ci/wine -m pytest -q -m "not full" -p no:cacheprovider $(WINDOWS_TESTS) </dev/null 2>&1 | cat
	$(BIN)/pytest -q -m wine tests/system/platforms

# Keys read bytecode, and each build of Python needs the observer. The numbered ones are conda's.
# The last is the system's, with each dependency's lowest version. Needs micromamba.
PYTHONS := $(if $(SAMPLE),,python3.12 python3.13) python3.14 lowest
PYTHON_TESTS := tests/unit/runtime tests/system/runtime/test_key_code.py \
	tests/system/footprints/test_subprocesses.py tests/system/footprints/test_tools.py \
	$(if $(SAMPLE),,tests/system/conformance tests/system/runtime/test_user_code.py \
		tests/system/footprints tests/system/platforms/test_core.py)
test-pythons: $(PYTHONS:%=build/%/ready)
	for each in $(^D); do \
		$$each/bin/python -m pytest -q -n 3 -m "not full $(CHOSEN)" $(PYTHON_TESTS) || exit; \
	done
	build/lowest/bin/python -m pytest -q -n 3 tests/system/platforms/test_core.py \
		tests/unit/mining/test_exports.py tests/unit/mining/test_results.py

# The compiled parts for Windows and aarch64. Needs what .ci/cross says.
test-cross: .venv/installed-dev
	.ci/cross

# The mining kernels under AddressSanitizer and UBSan, in a copy of their package.
test-sanitizers: .venv/installed-dev
	rm -rf build/sanitized && mkdir -p build/sanitized
	cp -r apps/dots_mining build/sanitized && rm -f build/sanitized/dots_mining/*.so
	g++ -std=c++17 -O1 -g1 -shared -fPIC -ffp-contract=off -DDOTS_SOURCES=sanitized \
		-fsanitize=address,undefined -fno-sanitize-recover=all $$($(BIN)/python -m pybind11 --includes) \
		apps/dots_mining/kernels/module.cpp -o build/sanitized/dots_mining/_kernels.so
	export PYTHONPATH=build/sanitized ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" && \
		$(BIN)/python -c 'from dots_mining._kernels import SOURCES; assert SOURCES == "sanitized"' && \
		$(BIN)/pytest -q -n 2 -m "$(if $(SAMPLE),not full)" tests/unit/mining/test_kernels.py \
			tests/unit/mining/test_results.py && \
		$(BIN)/pytest -q -n 2 -m "not full $(CHOSEN)" tests/unit/mining/test_asking.py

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
	$(BIN)/python benchmarks/runs.py
	$(BIN)/python benchmarks/waiting.py
	$(BIN)/python benchmarks/history.py
	$(BIN)/python benchmarks/cluster.py
	[ "$$(id -u)" != 0 ] || $(BIN)/python benchmarks/ssh.py
	$(BIN)/python benchmarks/footprints.py
	$(BIN)/python benchmarks/subprocesses.py
	$(BIN)/python benchmarks/dashboard.py
	$(BIN)/python benchmarks/sat.py
	$(BIN)/python benchmarks/maxsat.py
	$(BIN)/python benchmarks/mining.py
	$(BIN)/python benchmarks/fault_tolerance.py
	$(BIN)/python benchmarks/devices.py
	$(BIN)/python benchmarks/libraries.py
	$(BIN)/python benchmarks/gpu_threads.py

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

# uv compiles no bytecode, and nor do the tests' processes.
WARM := import numpy, sqlalchemy.dialects.sqlite, dots._worker.cli, dots_commander.control.cli, dots_commander.server.loop

# Without C++, as their tests need no miners.
build/python%/ready: $(INSTALL_INPUTS) | .venv/installed-dev
	[ -d $(@D) ] || micromamba create -qy -p $(abspath $(@D)) -c conda-forge python=$*
	CXX=none $(UV) --python $(@D)/bin/python -e '.[dev]'
	$(@D)/bin/python -c '$(WARM)'
	touch $@

# It shares the parts that were built for .venv.
build/lowest/ready: $(INSTALL_INPUTS) | .venv/installed-dev
	$(firstword $(wildcard /usr/bin/python3.11) $(BIN)/python) -m venv --clear --without-pip $(@D)
	$(BIN)/python .ci/requirements.py all | sed 's/>=/==/' >$(@D)/lowest.txt
	CXX=none $(UV) --python $(@D)/bin/python -e '.[dev]' -c $(@D)/lowest.txt
	$(@D)/bin/python -c '$(WARM)'
	touch $@

# PyTorch comes first, and from pip, which finds a local build for the processor where there is one.
build/libraries-%/ready: $(INSTALL_INPUTS) tests/system/libraries/catalogue.py \
		$(wildcard tests/system/libraries/entries/*) | .venv/installed-dev
	[ -d $(@D) ] || $(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile torch==2.13.0
	$(BIN)/python tests/system/libraries/catalogue.py $* >$(@D)/libraries.txt
	CXX=none $(UV) --python $(@D)/bin/python -e '.[all]' -r $(@D)/libraries.txt torch==2.13.0 transformers \
		hypothesis psutil pytest pytest-timeout pytest-xdist
	$(@D)/bin/python -c '$(WARM)'
	touch $@
