# Every target sets up what it needs, in .venv and build. docs/internals/development.md lists them.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
# More than the cores, since many tests wait on a job that sleeps.
WORKERS ?= 3
CLANG ?= clang++-19
WHEEL_PYTHONS ?= 3.10 3.11 3.12 3.13 3.14 3.15
# conda-forge has no 3.15 for Windows yet.
WINDOWS_PYTHONS ?= $(filter-out 3.15,$(WHEEL_PYTHONS))
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

CXX_FILES := $(shell find src tests benchmarks -name '*.cpp' -o -name '*.h')
PRODUCT_FILES := $(shell find src python cmake -type f -not -path '*/__pycache__/*')
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
INSTALL_DEVELOP := $(PIP) install --no-build-isolation . -C build-dir=build/native \
  -C cmake.define.LOWTIDE_DEVELOP=ON
CMAKE := cmake -S . -G Ninja -DPython_EXECUTABLE=$(BIN)/python \
  -DCMAKE_PREFIX_PATH="$$(pgm-build-setup-local-prefix | tr : ';')"
CTEST := ctest --output-on-failure --no-tests=error --parallel $(JOBS) --test-dir
PYTEST := pytest $(PYTEST_FLAGS)
# A file's tests stay in one worker, since they share its fixtures.
PYTEST_PARALLEL := $(PYTEST) --numprocesses $(WORKERS) --dist loadfile
# The longest files come first, so that no worker is left with one at the end.
SYSTEM_TESTS := $(addprefix tests/system/,file_systems frameworks monitor notebooks python fit report)
AARCH64 := qemu-aarch64 -L /usr/aarch64-linux-gnu
PYTHON_VERSION := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
MANYLINUX := manylinux_2_28_x86_64
CONDA_CREATE := micromamba create --yes --quiet --override-channels --channel conda-forge --prefix
# conda-forge's build for the CPU is a 150 MB download, where PyPI's torch brings gigabytes of CUDA.
OLDEST_TORCH := 'pytorch=2.6.0=cpu_generic*'
OLDEST ?= build/oldest
OLDEST_TESTS ?= $(patsubst %,tests/system/frameworks/test_%.py,rescued_checkpoints lightning_resumes \
  whole_folders ultralytics framework_footprint lightning trainer accelerate accelerate_resumes \
  pretrained_names adapter_names ema_with_adapters) \
  $(addprefix tests/integration/python/,integrations/test_pretrained.py validation/test_pipelines.py) \
  tests/unit/python/validation

WINDOWS ?= build/windows
WINDOWS_PYTHON := $(abspath $(WINDOWS))/python3.11
WINE := env WINEPREFIX=$(abspath $(WINDOWS))/prefix WINEPATH=Z:$(WINDOWS_PYTHON) \
  $(CURDIR)/tests/support/wine/run
WINE_PYTHON := $(WINE) $(WINDOWS_PYTHON)/python.exe
WINDOWS_WHEEL = $$(ls -t $(CURDIR)/dist/*-cp311-win_amd64.whl | head -1)

GPU_BENCHMARKS := $(patsubst benchmarks/gpu_%.py,%,$(wildcard benchmarks/gpu_*.py))
GPU_RESULTS ?= build/gpu-results
GPU_WHEELS := build/gpu-wheels
GPU_VENV := build/gpu-venv
GPU_PYTHON := $(abspath $(GPU_VENV))/bin/python
GPU_PIP := $(GPU_PYTHON) -m pip --disable-pip-version-check --quiet install --no-index --no-deps \
  --ignore-installed
ON_REAL_GPU := PATH="$(abspath $(GPU_VENV))/bin:$$PATH" LOWTIDE_TEST_GPU=real PYTHONPATH=tests $(GPU_PYTHON)
# What the build and the tests need beyond an image for training with PyTorch.
GPU_PACKAGES := scikit-build-core nanobind cmeel cmeel-fmt pgm-build-deps pytest-rerunfailures \
  diffusers importlib-metadata torchdata linkify-it-py fastsafetensors

SHELL := bash
.SHELLFLAGS := -o pipefail -c
.NOTPARALLEL:
.PHONY: demo develop test test-cpp test-python test-system test-all test-threads test-aarch64 test-oldest \
  test-gpu gpu-wheels gpu-develop test-release recordings picture sdist wheels lint format fuzz bench clean \
  test-windows wheel-linux wheel-windows

demo: $(VENV)/.torch $(VENV)/.lowtide
	lowtide run -- python examples/leaky_training.py

# One incremental build makes the C++ tests, and installs what `pip install .` gives a user.
develop: $(VENV)/.test
	$(INSTALL_DEVELOP)
	@touch $(VENV)/.lowtide

test: test-cpp test-python

test-cpp: develop
	$(CTEST) build/native

test-python: develop
	$(PYTEST_PARALLEL) -m "not serial"
	$(PYTEST) -m serial tests/integration/monitor

test-system: develop $(VENV)/.system
	$(PYTEST_PARALLEL) --no-loadscope-reorder $(SYSTEM_TESTS)

# The extension does not link torch, so one build serves both. This torch has no device but the CPU.
test-oldest: develop $(OLDEST)/complete
	$(INSTALL_DEVELOP) --no-deps --ignore-installed --no-warn-script-location --prefix $(OLDEST)
	PATH="$(abspath $(OLDEST))/bin:$$PATH" $(PYTEST_PARALLEL) --no-loadscope-reorder \
	  -m "not (card or gpu or toy)" $(OLDEST_TESTS)

test-all: lint test test-system test-oldest test-threads test-aarch64

# With address randomisation, ThreadSanitizer may find no room for its shadow memory.
test-threads: $(VENV)/.test
	$(CMAKE) -B build/threads -DLOWTIDE_TESTS=ON \
	  -DCMAKE_CXX_FLAGS="-fsanitize=thread -g1 -D_GLIBCXX_ASSERTIONS"
	setarch --addr-no-randomize cmake --build build/threads --target unit_tests
	setarch --addr-no-randomize $(CTEST) build/threads

test-aarch64: develop
	$(CMAKE) -B build/aarch64 -DLOWTIDE_TESTS=ON -DCMAKE_SYSTEM_NAME=Linux \
	  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	cmake --build build/aarch64 --target lowtide test_tensor test_io test_store
	$(AARCH64) build/aarch64/tests/test_tensor
	$(AARCH64) build/aarch64/tests/test_io
	$(AARCH64) build/aarch64/tests/test_store
	AARCH64="$(AARCH64)" $(PYTEST) tests/system/release/test_aarch64.py

# By name, it leaves out forked workers, names that are not Unicode, and long doubles.
test-windows: develop wheel-windows-3.11 $(WINDOWS)/packages $(WINDOWS)/prefix
	$(WINE_PYTHON) $(WINDOWS_PYTHON)/Lib/ensurepip/_bundled/$$(ls $(WINDOWS_PYTHON)/Lib/ensurepip/_bundled | grep ^pip)/pip \
	  install --quiet --no-index --no-deps --force-reinstall $(WINDOWS_WHEEL)
	WINDOWS_WHEEL=$(WINDOWS_WHEEL) WINE_PYTHON="$(WINE_PYTHON)" \
	  $(PYTEST) tests/system/release/test_windows_wheel.py
	$(WINE_PYTHON) -m $(PYTEST_PARALLEL) -p no:cacheprovider -m "not (card or gpu)" \
	  -k "not (workers or persistent or udc or longdouble)" \
	  --no-loadscope-reorder $$(grep -v '^#' tests/support/wine/tests.txt)

# Each part can run alone, on a machine that has a real GPU and no network.
test-gpu: $(addprefix test-gpu-,unit integration system causes $(GPU_BENCHMARKS))

test-gpu-unit test-gpu-integration test-gpu-system: test-gpu-%: gpu-develop
	$(ON_REAL_GPU) -m pytest $(PYTEST_FLAGS) -m "(card or gpu) and not simulated" \
	  --junit-xml=$(GPU_RESULTS)/$*.xml --ignore=tests/system/report --ignore=tests/system/release \
	  tests/$*

test-gpu-causes: gpu-develop
	$(ON_REAL_GPU) benchmarks/run.py gpu_causes | tee $(GPU_RESULTS)/causes.txt

$(GPU_BENCHMARKS:%=test-gpu-%): test-gpu-%: gpu-develop
	$(ON_REAL_GPU) benchmarks/gpu_$*.py $(BENCH_FLAGS) | tee $(GPU_RESULTS)/$*.txt

gpu-wheels: $(GPU_WHEELS)/complete

gpu-develop: $(GPU_VENV)/.wheels
	@$(GPU_PYTHON) -c 'import torch; assert torch.cuda.is_available(), "torch finds no GPU"'
	$(GPU_PIP) --no-build-isolation . -C build-dir=build/native -C cmake.define.LOWTIDE_DEVELOP=ON \
	  -C build.targets="lowtide;_core;simulated_gpu;faults"
	@mkdir -p $(GPU_RESULTS)

test-release: develop sdist wheel-$(PYTHON_VERSION) wheel-3.10 build/oldest-python
	$(PYTEST) tests/system/release/test_install.py

recordings: develop $(VENV)/.system
	PYTHONPATH=tests python -m support.causes.record

picture: develop $(VENV)/.system
	python docs/draw_picture.py

sdist: $(VENV)/.release
	python -m build --sdist

wheels: wheel-linux wheel-windows

wheel-linux: $(WHEEL_PYTHONS:%=wheel-%)

wheel-windows: $(WINDOWS_PYTHONS:%=wheel-windows-%)

# The Pythons share one build folder, so each after the first compiles only the bindings.
wheel-windows-%: $(VENV)/.test $(WINDOWS)/python%
	$(PIP) wheel . --no-build-isolation --no-deps -w dist -C build-dir=$(WINDOWS)/objects \
	  -C cmake.toolchain-file=cmake/mingw.cmake -C install.strip=false \
	  -C cmake.define.LOWTIDE_WINDOWS_PYTHON=$(abspath $(WINDOWS))/python$* \
	  -C wheel.tags=cp$(subst .,,$*)-cp$(subst .,,$*)-win_amd64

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

# clang-tidy reads each library as the one translation unit that the compiler sees.
lint: develop $(VENV)/.lint
	ruff check .
	ruff format --check .
	mypy
	@clang-format --dry-run --Werror $(CXX_FILES)
	run-clang-tidy.py -quiet -j $(JOBS) -p build/native -extra-arg=-DDOCTEST_COUNTER=__COUNTER__ \
	  -extra-arg=-Wno-c2y-extensions -extra-arg=-Qunused-arguments '^(?!.*nanobind-static).*unity_\d+_cxx'

format: $(VENV)/.lint
	ruff check --fix-only .
	ruff format .
	@clang-format -i $(CXX_FILES)

fuzz: develop
	$(CMAKE) -B build/fuzz -DLOWTIDE_FUZZ=ON -DCMAKE_CXX_COMPILER=$(CLANG)
	cmake --build build/fuzz --target fuzzers
	python tests/system/fuzz/run.py $(FUZZ_FLAGS)

bench: develop $(VENV)/.bench
	PYTHONPATH=tests python benchmarks/run.py $(BENCH_FLAGS)

bench-%: develop $(VENV)/.bench
	PYTHONPATH=tests python benchmarks/run.py $* $(BENCH_FLAGS)

clean:
	rm -rf build $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each file in requirements/ has a stamp, which says that it is installed.
STAMPS := $(patsubst requirements/%.txt,$(VENV)/.%,$(wildcard requirements/*.txt))
$(STAMPS): $(VENV)/.%: requirements/%.txt | $(BIN)/python
	$(PIP) install -r $<
	@touch $@

$(VENV)/.test: $(VENV)/.torch
$(VENV)/.system $(VENV)/.lint $(VENV)/.release: $(VENV)/.test
$(VENV)/.bench: $(VENV)/.system

$(VENV)/.lowtide: $(PRODUCT_FILES) CMakeLists.txt pyproject.toml | $(BIN)/python
	$(PIP) install .
	@touch $@

$(GPU_WHEELS)/complete:
	$(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --dest $(@D) \
	  --constraint requirements/test.txt $(GPU_PACKAGES) \
	  || { echo "Run 'make gpu-wheels' where there is a network, and copy $(@D) here."; exit 1; }
	@touch $@

# torch and the rest are borrowed from $(PYTHON), which may itself be a venv's.
$(GPU_VENV)/.wheels: $(GPU_WHEELS)/complete
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(PYTHON) -c 'import sys; print(*sys.path[1:], sep="\n")' \
	  > "$$($(GPU_PYTHON) -c 'import site; print(site.getsitepackages()[0])')/borrowed.pth"
	$(GPU_PIP) $(GPU_WHEELS)/*.whl
	@touch $@

$(OLDEST)/complete: requirements/oldest.txt
	$(CONDA_CREATE) $(abspath $(@D)) python=$(PYTHON_VERSION) $(OLDEST_TORCH) 'torchvision=0.21.0=cpu*'
	$(@D)/bin/python -m pip --disable-pip-version-check --quiet install --no-compile -r $<
	@touch $@

build/oldest-python:
	$(CONDA_CREATE) $(abspath $@) python=3.10 $(OLDEST_TORCH)

build/manylinux/compiler:
	$(CONDA_CREATE) $(abspath $@) gxx_linux-64=13 sysroot_linux-64=2.28

.PRECIOUS: build/manylinux/python%
build/manylinux/python%:
	$(CONDA_CREATE) $(abspath $@) python=$* pip

# `lib` holds a pip that is laid out for Linux, and Wine could mistake it for `Lib`.
.PRECIOUS: $(WINDOWS)/python%
$(WINDOWS)/python%:
	$(CONDA_CREATE) $(abspath $@) --platform win-64 python=$*
	rm -rf $@/lib $@/bin

$(WINDOWS)/packages: requirements/windows.txt requirements/torch.txt | $(WINDOWS)/python3.11 $(BIN)/python
	$(PIP) install -r $< --platform win_amd64 --python-version 3.11 --only-binary=:all: --no-deps \
	  --no-compile --upgrade --target $(WINDOWS_PYTHON)/Lib/site-packages
	@touch $@

# Windows shares each drive under its letter, and a test saves through that.
$(WINDOWS)/prefix: tests/support/wine/bcryptprimitives.cpp tests/support/wine/pdh.cpp \
  tests/support/native/fake_nvml.cpp
	mkdir -p $@
	$(WINE) winecfg -v win10
	x86_64-w64-mingw32-g++-posix -shared -s $< -o $@/drive_c/windows/system32/bcryptprimitives.dll
	mkdir -p $@/drive_c/stand-ins
	x86_64-w64-mingw32-g++-posix -shared -static -s $(word 2,$^) -o $@/drive_c/stand-ins/pdh.dll
	x86_64-w64-mingw32-g++-posix -shared -static -s $(word 3,$^) -o $@/drive_c/stand-ins/nvml.dll
	mkdir -p $@/dosdevices/unc/localhost
	ln -sfn ../../../drive_c '$@/dosdevices/unc/localhost/c$$'
	@touch $@
