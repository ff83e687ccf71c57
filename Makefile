# Each target sets up .venv when it has to. Choose the interpreter with `make PYTHON=python3.12 …`.
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c '$(SUPPORTED)' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# The tests mostly trace graphs, which takes one core.
WORKERS ?= -n 2

.PHONY: setup demo test test-all soak lint format api constraints

setup: $(READY)

$(READY): setup.cfg pyproject.toml constraints.txt
	@$(or $(PYTHON),false) -c '$(SUPPORTED)' || \
		{ echo "mtsm needs Python 3.11 to 3.13. Name one: make PYTHON=/path/to/python" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[demo,dev]"
	touch $@

$(READY)-for-tests: $(READY)
	$(BIN)/python -m pip install --quiet --use-pep517 -c constraints.txt -e ".[distributed,beam,raw]"
	touch $@

demo: $(READY)
	$(BIN)/python tools/demo.py
	$(BIN)/python scripts/train_mtsm.py

test: $(READY)-for-tests
	$(BIN)/python -m pytest $(WORKERS) -m "not slow and not soak"

test-all: $(READY)-for-tests
	$(BIN)/python -m pytest $(WORKERS) -m "not soak"

soak: $(READY)-for-tests
	$(BIN)/python -m pytest $(WORKERS) -m soak

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

api: $(READY)
	$(BIN)/python tools/api_reference.py

# Needs uv. One file covers every supported Python. uv picks a backports-strenum that pip refuses.
constraints:
	uv pip compile setup.cfg --extra demo --extra dev --extra distributed --extra beam --extra raw \
		--universal --python-version 3.11 --no-annotate --no-header --quiet \
		--no-emit-package backports-strenum --output-file constraints.txt
