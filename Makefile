PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: walk test lint

walk: .venv/runs
	$(BIN)/waddler train walk $(FLAGS)

test: .venv/tests
	$(BIN)/pytest $(FLAGS)

lint: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/lint-imports

.venv/runs: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/tests: .venv/runs
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
