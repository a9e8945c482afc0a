PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Work stealing keeps a module on one worker where it can, so its fixtures are made once.
WORKERS := --numprocesses 2 --dist worksteal
# Without cached bytecode, every process that a test starts compiles JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-slow lint docs bench pins

setup: $(INSTALLED)

# The pins were resolved on Python 3.11; a newer one gets the newest releases that fit.
$(INSTALLED): pyproject.toml constraints.txt hatch_build.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Seedbed needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]' \
		$$($(BIN)/python -c 'import sys; print("--constraint constraints.txt" * (sys.version_info < (3, 12)))')
	@touch $@

demo: setup
	$(BIN)/seedbed train digits --out runs/demo

test: setup
	$(BIN)/python -m pytest $(WORKERS) -m 'not slow' $(ARGS)

test-slow: setup
	$(BIN)/python -m pytest $(WORKERS) -m slow $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	rm -rf build/manual && mkdir -p build/manual
	cp -R README.md CHANGELOG.md LICENSE docs examples build/manual
	$(BIN)/zensical build --clean --strict

bench: setup
	$(BIN)/python benchmarks/run.py $(ARGS)

# Run with Python 3.11.
pins:
	$(PYTHON) -m venv --clear .venv-pins
	.venv-pins/bin/python -m pip install --quiet --no-compile '.[dev]'
	{ echo '# The versions that CI tests on Python 3.11. `make pins` renews them.'; \
	  .venv-pins/bin/python -m pip freeze --exclude seedbed; } > constraints.txt
	rm -rf .venv-pins
