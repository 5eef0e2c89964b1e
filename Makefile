PYTHON ?= python$(shell cat .python-version)
CORES ?= 8
BIN := .venv/bin

.PHONY: setup run lint test docs

setup: .venv/installed

.venv/installed: envs/requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement envs/requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

run: setup
	$(BIN)/snakemake --cores $(CORES) ensemble

docs: setup
	$(BIN)/python -m foldstack.config.reference docs

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
