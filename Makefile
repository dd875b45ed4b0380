# Each target sets up what it needs in $(VENV). docs/development.md describes them all.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
# Further arguments for pytest, as in: make test ARGS="tests/solve -k ladder"
ARGS ?=

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export BUILD
# Without bytecode, each of the tests' child processes would parse pandas and SciPy anew.
unexport PYTHONDONTWRITEBYTECODE

# There is a process on every core, so BLAS's threads would only spin against them.
PARALLEL_TESTS := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal
CHECKS := check-asan check-core-asan check-tsan check-cross check-baseline check-clang \
  check-symbols check-march check-windows check-sdist
.PHONY: demo test sweep lint bench speed-sweep fuzz figures wheels check-packaging check-oldest check-newest \
  $(CHECKS) clean
.NOTPARALLEL:

demo: $(VENV)/with-sklearn
	$(BIN)/gramfit demo

test: $(VENV)/with-test
	$(PARALLEL_TESTS) $(ARGS)

sweep: $(VENV)/with-test
	$(PARALLEL_TESTS) -m sweep $(ARGS)

lint: $(VENV)/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@# The newest NumPy's stubs need Python 3.11, so for 3.10 many of its types are Any.
	$(BIN)/mypy --python-version 3.10 --no-warn-return-any --no-warn-unused-ignores
	$(BIN)/clang-format --dry-run --Werror $$(find cpp tests/cpp -name '*.?pp')

bench: $(VENV)/with-bench
	$(BIN)/pytest tests/benchmarks $(ARGS)

speed-sweep: $(VENV)/with-test
	$(BIN)/python scripts/speed_sweep.py $(ARGS)

fuzz: $(VENV)/with-test
	$(BIN)/pytest tests/fuzz -rP $(ARGS)

figures: $(VENV)/with-plot
	$(BIN)/python scripts/figures.py

wheels: $(VENV)/build-tools
	scripts/wheels.sh $(ARGS)

check-packaging: $(VENV)/with-test
	$(BIN)/pytest tests/packaging -k "not oldest and not newest" $(ARGS)

check-oldest: $(VENV)/with-test
	$(BIN)/pytest tests/packaging -k oldest -s $(ARGS)

check-newest: $(VENV)/with-test
	$(BIN)/pytest tests/packaging -k newest -s $(ARGS)

check-asan check-baseline check-clang check-sdist check-symbols: $(VENV)/with-test
$(CHECKS): check-%: $(VENV)/build-tools
	scripts/check.sh $* $(ARGS)

clean:
	rm -rf $(BUILD) $(VENV)/with-*

$(VENV)/build-tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet scikit-build-core pybind11 cmake ninja
	touch $@

# An editable install with one extra. The folders are listed so that removing a file counts too.
$(VENV)/with-%: $(VENV)/build-tools pyproject.toml CMakeLists.txt $(shell find cpp)
	scripts/install.sh $*
	touch $@
