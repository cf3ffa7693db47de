PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
PEERS := .venv-peers
PYTEST := python -m pytest -n 2 --dist worksteal
ON_BOTH_VERSIONS := tests/tokenizer tests/system/test_ways_in.py

export DAGSTER_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1
unexport PYTHONDONTWRITEBYTECODE  # The tests start hundreds of processes, and each would compile the package anew.
export TOK_ASSETS_PEER_PYTHON ?= $(abspath $(PEERS))/bin/python

.PHONY: install run test test-slow ui bench bench-curating peers

install: .venv/.installed

run: install
	$(BIN)/tok-assets build

ui: install
	$(BIN)/tok-assets ui

# Tests that need a browser, an S3 server or torch are skipped without it, and listed at the end.
# The second run is beside transformers, and so on tokenizers 0.x.
test: .venv/.installed-dev peers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/$(PYTEST) -m 'not slow'
	$(PEERS)/bin/$(PYTEST) -m 'not slow' $(ON_BOTH_VERSIONS) tests/trainers

# The Dagster UI and daemon, Dask, kills, and the sweeps of every code point.
test-slow: .venv/.installed-dev peers
	$(BIN)/$(PYTEST) -m slow
	$(PEERS)/bin/$(PYTEST) -m slow $(ON_BOTH_VERSIONS) tests/trainers

bench: .venv/.installed-dev peers
	$(BIN)/python benchmarks/run.py

bench-curating: .venv/.installed-dev .venv-minhash/.installed
	TOK_ASSETS_MINHASH_PYTHON=$(abspath .venv-minhash)/bin/python $(BIN)/python benchmarks/run.py curating curating_at_scale

# datatrove's MinHash needs an older xxhash than the other environments have.
.venv-minhash/.installed: | .venv-minhash/bin/python
	.venv-minhash/bin/python $(PIP) datatrove==0.10.1 'xxhash<4' spacy nltk regex orjson tokenizers
	touch $@

# The trainers' environment: this project beside transformers, datasets, TRL and the other peers.
peers: $(PEERS)/.installed

$(BIN)/python $(PEERS)/bin/python .venv-minhash/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@:/bin/python=)

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP) -c constraints.txt -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP) -c constraints.txt -e '.[dev,dask,s3]'
	@touch .venv/.installed $@

$(PEERS)/.installed: tests/trainers/requirements.txt pyproject.toml constraints.txt | $(PEERS)/bin/python
	grep -vE '^(tokenizers|numpy)==' constraints.txt > $(PEERS)/constraints.txt  # The peers need older ones.
	$(PEERS)/bin/python $(PIP) --no-compile -c $(PEERS)/constraints.txt -r $< -e .
	@touch $@
