PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: run test test-llm lint bench

# A search on the demo market. Pass options like so: make run ARGS="--nodes 200"
run: $(VENV)/installed
	$(BIN)/agonalpha serve $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --dist loadfile $(ARGS)

# A small real model behind llama.cpp. docs/models.md says what it needs.
test-llm: $(VENV)/installed-llm
	$(BIN)/pytest tests/roles/llm/real_model.py -s $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	for name in $(or $(ONLY),scheduling searching simulation operators peers importing reviewer); do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@ $(VENV)/installed
