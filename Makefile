PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

# Compiling every library up front makes a user's first run quick. In CI it costs less to compile on first import.
COMPILE := $(if $(CI),,--compile-bytecode)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint docs bench dev

demo: $(BIN)/telemetry
	$(BIN)/telemetry demo --no-ui
	@echo "To browse them in the Dagster UI: $(BIN)/telemetry ui"

PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

test: $(BIN)/telemetry
	$(PYTEST) --numprocesses 2 -m "not slow"

# The slow tests often wait for servers, so a third process keeps two cores busy.
test-all: test
	$(PYTEST) --numprocesses 3 -m slow

lint: $(BIN)/telemetry
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(BIN)/telemetry
	$(BIN)/python docs/generate.py

bench: $(BIN)/telemetry
	$(BIN)/python -m benchmarks $(BENCH)

dev: $(BIN)/telemetry
	$(BIN)/telemetry --home data ui

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

$(BIN)/telemetry: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --frozen --all-extras --all-groups $(COMPILE) --python .tools/bin/python
	$(BIN)/python -m compileall -q telemetry_assets
	@touch $@
