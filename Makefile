# Each target installs its own requirements: wheel in a temporary directory, the others in .venv.
PYTHON ?= python3
BIN := .venv/bin
NATIVE_SOURCES := $(shell find csrc tests/emulator -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
INSTALLED := .venv/.installed

.PHONY: demo test lint format install wheel

demo: $(INSTALLED)
	$(BIN)/vapgn demo

test: $(INSTALLED)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(NATIVE_SOURCES)

install: $(INSTALLED)

wheel:
	PYTHON=$(PYTHON) build_tools/wheel.sh dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml setup.py $(wildcard build_tools/*.py) $(filter csrc/%,$(NATIVE_SOURCES)) | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[train,export,scans,test,lint]"
	touch $@
