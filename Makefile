# Holds to GNU Make 3.81 and POSIX sh, which is what macOS ships.
PYTHON ?= python3
METAL ?=
RUN_OPTIONS ?=
SWEEP_OPTIONS ?= --calls 10 --minutes 2
TEST_OPTIONS ?=
BENCH_OPTIONS ?=

VENV := .venv
BIN := $(VENV)/bin
# The system's certificates, so that uv also works behind a proxy. Bytecode is compiled now, as pip does,
# because where PYTHONDONTWRITEBYTECODE is set, every command would compile its imports again.
INSTALL := UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
GET_UV := install --quiet --disable-pip-version-check --only-binary :all: uv
RUN = $(BIN)/opmatrix run $(addprefix --metal ,$(METAL)) $(RUN_OPTIONS)
SWEEP = $(BIN)/opmatrix sweep --brief $(addprefix --metal ,$(METAL)) $(SWEEP_OPTIONS)

.PHONY: matrix setup setup-dev lint test test-all bench tables

# The site comes first, from the results that are there, and again at the end: also if a stack broke, and
# after Ctrl-C, which the trap keeps from ending the shell. The emulated run on Linux and the sweep
# take the stacks that METAL names, or else the newest. A sweep exits with 1 for Apple's faults, which is no error here.
matrix: setup
	@$(BIN)/opmatrix report
	@echo "That site is ready to open. Now running the probes; Ctrl-C keeps what is done."
	@trap : INT; status=0; \
	$(RUN) || status=$$?; \
	case $$(uname -s)-$$status in Linux-0|Linux-1) $(RUN) --emulate || status=$$? ;; esac; \
	case $$status in 0|1) $(SWEEP) || { swept=$$?; [ $$swept = 1 ] || status=$$swept; } ;; esac; \
	case $$status in 0|1|3|130) $(BIN)/opmatrix report || exit $$? ;; esac; \
	exit $$status

setup: $(VENV)/installed

setup-dev: $(VENV)/installed-dev

# Giving the environment a pip of its own takes seconds, so the system's is used if it is 22.3 or newer.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 9) and "opmatrix needs Python 3.9 or newer: make PYTHON=...")'
	$(PYTHON) -m venv --without-pip $(VENV)
	@$(PYTHON) -m pip --python $(BIN)/python $(GET_UV) 2>/dev/null || \
	{ $(BIN)/python -m ensurepip >/dev/null && $(BIN)/python -m pip $(GET_UV); }

$(VENV)/installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	@$(BIN)/python -m compileall -q -j 0 opmatrix
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@$(BIN)/python -m compileall -q -j 0 opmatrix
	@touch $@ $(VENV)/installed

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

test: lint
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile -m "not exhaustive" $(TEST_OPTIONS)

test-all: lint
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(TEST_OPTIONS)

bench: setup
	$(BIN)/python -m benchmarks $(BENCH_OPTIONS)

tables: setup
	$(BIN)/python -m opmatrix.wheels all
