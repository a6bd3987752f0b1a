# `make test PYTHON=python3.12 VENV=.venv312` tries another Python. TESTS narrows `make test`.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test,lint,tensorboard
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint

demo: $(VENV)/.installed
	$(BIN)/agr train --workdir=runs/demo --agent_steps=200 --steps=250
	$(BIN)/agr evaluate --workdir=runs/demo --format=text
	$(BIN)/agr explain --workdir=runs/demo --input_file=docs/demo_reviews.csv

test: $(VENV)/.installed-tools
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile -m "not slow" $(TESTS)

test-slow: $(VENV)/.installed-tools
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal -m slow

lint: $(VENV)/.installed-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-tools: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
