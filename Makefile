# Every target sets up what it needs, in .venv and build.
PYTHON ?= python3
VENV ?= .venv
CLANG ?= clang++-19
WHEEL_PYTHONS ?= 3.10 3.11 3.12 3.13 3.14 3.15
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

CXX_FILES := $(shell find src tests benchmarks -name '*.cpp' -o -name '*.h')
PRODUCT_FILES := $(shell find src python cmake -type f -not -path '*/__pycache__/*')
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
CMAKE_FLAGS = -G Ninja -DPython_EXECUTABLE=$(BIN)/python \
  -DCMAKE_PREFIX_PATH="$$(pgm-build-setup-local-prefix | tr : ';')"
AARCH64 := qemu-aarch64 -L /usr/aarch64-linux-gnu
PYTHON_VERSION := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
MANYLINUX := manylinux_2_28_x86_64
CONDA_CREATE := micromamba create --yes --quiet --override-channels --channel conda-forge --prefix

.PHONY: demo picture test test-cpp test-threads test-aarch64-kernels test-aarch64 test-python \
  test-gpu test-release sdist wheels lint format fuzz bench clean

demo: $(VENV)/.torch $(VENV)/.lowtide
	lowtide run -- python examples/leaky_training.py

picture: $(VENV)/.dev $(VENV)/.lowtide
	python docs/draw_picture.py

test: lint test-cpp test-threads test-aarch64-kernels test-python

test-cpp: build/build.ninja
	cmake --build build
	build/tests/cpp/unit_tests

test-threads: build/threads/build.ninja
	cmake --build build/threads --target pipeline_tests
	setarch --addr-no-randomize build/threads/tests/cpp/pipeline_tests  # or TSan may find no room

test-aarch64-kernels: build/aarch64/build.ninja
	cmake --build build/aarch64 --target pipeline_tests
	$(AARCH64) build/aarch64/tests/cpp/pipeline_tests

test-aarch64: test-aarch64-kernels $(VENV)/.lowtide
	cmake --build build/aarch64 --target lowtide
	AARCH64="$(AARCH64)" pytest tests/release/test_aarch64.py

test-python: $(VENV)/.dev $(VENV)/.lowtide build/build.ninja
	cmake --build build --target fake_nvml faults generate_week staged_report
	pytest $(PYTEST_FLAGS)

test-gpu:
	$(MAKE) test-python PYTEST_FLAGS="-m gpu"

test-release: sdist wheel-$(PYTHON_VERSION)
	pytest tests/release/test_install.py $(PYTEST_FLAGS)

sdist: $(VENV)/.release
	python -m build --sdist

wheels: $(WHEEL_PYTHONS:%=wheel-%)

# Each Python's wheel gets the same pinned headers, and auditwheel refuses one that needs more than
# glibc 2.28. With ccache, only the first compiles everything.
wheel-%: $(VENV)/.release build/manylinux/compiler build/manylinux/python%
	rm -rf build/manylinux/unchecked
	site=$$(python -c 'import site; print(site.getsitepackages()[0])') && \
	CXX=$(abspath build/manylinux/compiler)/bin/x86_64-conda-linux-gnu-g++ \
	build/manylinux/python$*/bin/python -m pip wheel . --quiet --no-deps -w build/manylinux/unchecked \
	  -C build-dir=build/manylinux/objects -C cmake.define.LOWTIDE_MANYLINUX=ON \
	  -C cmake.define.CMAKE_CXX_COMPILER_LAUNCHER="$$(command -v ccache)" \
	  -C cmake.define.CMAKE_PREFIX_PATH="$$(pgm-build-setup-local-prefix | tr : ';');$$site;$$site/cmeel.prefix"
	auditwheel repair --plat $(MANYLINUX) --only-plat -w dist build/manylinux/unchecked/*.whl

lint: build/build.ninja
	ruff check .
	ruff format --check .
	mypy
	@clang-format --dry-run --Werror $(CXX_FILES)
	cmake --build build --target tidy

format: $(VENV)/.dev
	ruff check --fix-only .
	ruff format .
	@clang-format -i $(CXX_FILES)

fuzz: $(VENV)/.dev $(VENV)/.lowtide
	cmake -S . -B build/fuzz $(CMAKE_FLAGS) -DLOWTIDE_FUZZ=ON -DCMAKE_CXX_COMPILER=$(CLANG)
	cmake --build build/fuzz --target fuzzers
	python tests/fuzz/run.py $(FUZZ_FLAGS)

bench: bench-watching bench-causes bench-rescue bench-fixing bench-checkpoints bench-averaging \
  bench-frameworks bench-ranks

bench-%: $(VENV)/.dev $(VENV)/.lowtide build/build.ninja
	cmake --build build --target faults generate_week
	python benchmarks/$*.py $(BENCH_FLAGS)

clean:
	rm -rf build $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.torch: requirements/torch.txt | $(BIN)/python
	$(PIP) install -r $<
	@touch $@

$(VENV)/.dev: requirements/dev.txt $(VENV)/.torch
	$(PIP) install -r $<
	@touch $@

$(VENV)/.release: requirements/release.txt $(VENV)/.dev
	$(PIP) install -r $<
	@touch $@

# The tests and the demo use what `pip install .` gives a user.
$(VENV)/.lowtide: $(PRODUCT_FILES) CMakeLists.txt pyproject.toml | $(BIN)/python
	$(PIP) install --force-reinstall $(INSTALL_FLAGS) .
	@touch $@

build/build.ninja: $(VENV)/.dev
	cmake -S . -B build $(CMAKE_FLAGS) -DLOWTIDE_DEVELOP=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	@touch $@

build/threads/build.ninja: $(VENV)/.dev
	cmake -S . -B $(@D) $(CMAKE_FLAGS) -DLOWTIDE_TESTS=ON \
	  -DCMAKE_CXX_FLAGS="-fsanitize=thread -g1 -D_GLIBCXX_ASSERTIONS"
	@touch $@

build/aarch64/build.ninja: $(VENV)/.dev
	cmake -S . -B $(@D) $(CMAKE_FLAGS) -DLOWTIDE_TESTS=ON -DCMAKE_SYSTEM_NAME=Linux \
	  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	@touch $@

build/manylinux/compiler:
	$(CONDA_CREATE) $(abspath $@) gxx_linux-64=13 sysroot_linux-64=2.28

.PRECIOUS: build/manylinux/python%
build/manylinux/python%:
	$(CONDA_CREATE) $(abspath $@) python=$* pip
