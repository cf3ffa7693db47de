PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
PEERS := .venv-peers

export DAGSTER_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: install run test ui bench peers

install: .venv/.installed

run: install
	$(BIN)/tok-assets build

ui: install
	$(BIN)/tok-assets ui

# Tests that need a browser, an S3 server, torch or `make peers` are skipped without it, and listed at the end.
test: export TOK_ASSETS_PEER_PYTHON ?= $(if $(wildcard $(PEERS)/.installed),$(abspath $(PEERS))/bin/python)
test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal

bench: export TOK_ASSETS_PEER_PYTHON ?= $(abspath $(PEERS))/bin/python
bench: .venv/.installed-dev peers
	$(BIN)/python benchmarks/run.py

# Other projects' packages, which cannot live beside tokenizers 1.x.
peers: $(PEERS)/.installed

$(BIN)/python $(PEERS)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/python=)

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP) -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP) -c constraints.txt -e '.[dev,dask,s3]'
	@touch .venv/.installed $@

$(PEERS)/.installed: tests/training/peer-requirements.txt | $(PEERS)/bin/python
	$(PEERS)/bin/python $(PIP) -r $<
	@touch $@
