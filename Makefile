PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
STAGED := build/staged

ifneq ($(shell command -v uv),)
CREATE = uv venv --quiet --python '>=3.11' "$(VENV)"
INSTALL = uv pip install --quiet --compile-bytecode --python "$(BIN)/python"
else
CREATE = $(PYTHON) -m venv "$(VENV)"
INSTALL = "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
endif

.PHONY: demo test pytest lint format install

demo: install
	"$(BIN)/tokenmill" run examples/hi-en.yaml

test: lint pytest

pytest: $(VENV)/.dev
	"$(BIN)/pytest" -n 2 --dist loadgroup --no-loadscope-reorder $(PYTEST_FLAGS)

# mypy and the import check need the four source folders laid out as the one package they install as.
lint: $(VENV)/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf $(STAGED) && mkdir -p $(STAGED)
	cp -Rp src/tokenmill $(STAGED) && cp -Rp flows tasks deployments $(STAGED)/tokenmill
	cd $(STAGED) && "$(BIN)/mypy" --config-file ../../pyproject.toml --cache-dir ../mypy tokenmill
	cd $(STAGED) && "$(BIN)/lint-imports" --config ../../pyproject.toml --no-cache

format: $(VENV)/.dev
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

install: $(VENV)/.installed

$(VENV)/pyvenv.cfg:
	$(CREATE)

$(VENV)/.installed: $(VENV)/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: $(VENV)/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@ $(VENV)/.installed
