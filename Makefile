PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
REPORTS ?= reports
STUBS := clients/python/worldserve_client/v1

.PHONY: install serve quick test floors lint protos gpu-check soak

install: $(VENV)/.serving

serve: install
	$(BIN)/worldserve serve $(ARGS)

quick: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/pytest -m 'not slow' $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

# A few tests with every direct dependency but torch at its floor, in a temporary environment.
floors: $(VENV)/.developing
	$(BIN)/python -m tests.floors

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --cache-dir $(VENV)/.import_linter_cache

soak: $(VENV)/.developing
	$(BIN)/python -m tests.e2e.soak $(ARGS)

# Installs nothing: it uses .venv if there is one, and otherwise the packages that PYTHON finds.
gpu-check:
	PYTHONPATH="server:clients/python:clients/web$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.gpu.check $(REPORTS) $(ARGS)

# The oldest generator that we support, because a runtime must be at least as new as its stubs.
protos:
	$(PYTHON) -m venv $(VENV)/protoc
	$(VENV)/protoc/bin/pip install --quiet grpcio-tools==1.68.0
	$(VENV)/protoc/bin/python -m grpc_tools.protoc -Iprotos --python_out=$(VENV)/protoc \
		--pyi_out=$(VENV)/protoc worldserve/v1/world.proto
	cp $(VENV)/protoc/worldserve/v1/world_pb2.py* $(STUBS)/

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serving: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.developing: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	touch $@ $(VENV)/.serving
