PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := pyproject.toml $(shell find native -type f)

.PHONY: demo test lint format notebooks clean

demo: $(VENV)/.built
	$(BIN)/tensorlib demo $(if $(MODEL),"$(MODEL)")

# The whole suite on this CPU's best target, then the eager tests on each other target that it runs.
test: $(VENV)/.with-test
	$(BIN)/pytest -q
	for target in $$($(BIN)/python -c "import tensorlib; print(*tensorlib.cpu_targets()[1:])"); do \
		TENSORLIB_ISA=$$target $(BIN)/pytest -q tests/eager || exit 1; \
	done

lint: $(VENV)/.with-lint $(VENV)/.with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(filter %.h %.cpp,$(SOURCES))

format: $(VENV)/.with-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(filter %.h %.cpp,$(SOURCES))

notebooks: $(VENV)/.with-notebooks
	$(BIN)/python scripts/run_notebooks.py

clean:
	rm -rf $(VENV) build

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Editable, so only a change under native/ needs a new build. CMake's folder is kept, which makes that quick.
INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check --no-build-isolation \
	--config-settings=build-dir=build/editable --editable

$(VENV)/.built: $(SOURCES) | $(BIN)/pip
	@echo "Compiling the kernels; the first time takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check scikit-build-core cffi cmake ninja
	PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) .
	touch $@

$(VENV)/.with-%: $(VENV)/.built
	PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) ".[$*]"
	touch $@
