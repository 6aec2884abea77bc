# Each target builds the virtual environment that it needs, with the versions in constraints.txt.
# uv finds the Python version that .python-version names, and downloads it where it is missing.
VENV ?= .venv
UV ?= $(or $(shell command -v uv),.tools/bin/uv)
INSTALL = $(UV) pip install --quiet --compile-bytecode --python $(VENV) --constraint constraints.txt --editable

.PHONY: run test lint docs develop

run: $(VENV)/.installed
	$(VENV)/bin/cfbench run benchmarks.toml

develop: $(VENV)/.installed-for-development

test: develop
	$(VENV)/bin/python -m pytest --numprocesses auto --dist loadfile --no-loadscope-reorder $(TESTS)

lint: develop
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/mypy

docs: develop
	$(VENV)/bin/zensical build --clean --strict

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/python -m pip install --quiet uv

$(VENV)/pyvenv.cfg: .python-version | $(filter .tools/bin/uv,$(UV))
	$(UV) venv --clear --seed --no-project --python $(shell cat .python-version) $(VENV)

$(VENV)/.installed: $(VENV)/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

# NICEx, the reference for `nice`, declares NumPy 1 and pandas 1 but runs on the current versions.
$(VENV)/.installed-for-development: $(VENV)/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) ".[test,lint,docs]"
	$(UV) pip install --quiet --python $(VENV) --constraint constraints.txt --no-deps nicex
	touch $@ $(VENV)/.installed
