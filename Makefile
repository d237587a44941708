PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv

.PHONY: demo test lint bench reference constraints

demo: .venv/core
	$(BIN)/tidebook demo

# For example: make test ARGS="-m 'not server'". The tests start many processes, which must not each compile the source.
test: .venv/dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 4 --dist loadgroup $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For example: make bench ARGS="csv --scale 0.2"
bench: .venv/dev
	@$(BIN)/python -m benchmarks $(ARGS)

reference: .venv/dev
	$(BIN)/python docs/make_reference.py > docs/reference.md

# Pin every dependency again, after a change to pyproject.toml.
constraints: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-header --no-annotate \
		pyproject.toml -o constraints.txt

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt

.venv/core: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) -e ".[all]" --group dev
	touch $@
