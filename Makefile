# Every target sets up what it needs, in .venv and build.
PYTHON ?= python3
VENV ?= .venv
CLANG ?= clang++-19
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

CXX_FILES := $(shell find src tests benchmarks -name '*.cpp' -o -name '*.h')
PRODUCT_FILES := $(shell find src python cmake -type f -not -path '*/__pycache__/*')
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
CMAKE_FLAGS = -G Ninja -DPython_EXECUTABLE=$(BIN)/python \
  -DCMAKE_PREFIX_PATH="$$(pgm-build-setup-local-prefix | tr : ';')"

.PHONY: demo picture test test-cpp test-python test-gpu lint format fuzz bench clean

demo: $(VENV)/.torch $(VENV)/.lowtide
	lowtide run -- python examples/leaky_training.py

picture: $(VENV)/.dev $(VENV)/.lowtide
	python docs/draw_picture.py

test: lint test-cpp test-python

test-cpp: build/build.ninja
	cmake --build build
	build/tests/cpp/unit_tests

test-python: $(VENV)/.dev $(VENV)/.lowtide build/build.ninja
	cmake --build build --target fake_nvml faults generate_week staged_report
	pytest $(PYTEST_FLAGS)

test-gpu:
	$(MAKE) test-python PYTEST_FLAGS="-m gpu"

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

# The tests and the demo use what `pip install .` gives a user.
$(VENV)/.lowtide: $(PRODUCT_FILES) CMakeLists.txt pyproject.toml | $(BIN)/python
	$(PIP) install --force-reinstall $(INSTALL_FLAGS) .
	@touch $@

build/build.ninja: $(VENV)/.dev
	cmake -S . -B build $(CMAKE_FLAGS) -DLOWTIDE_DEVELOP=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	@touch $@
