# The environment lives outside the checkout, because torch is several GB. Set VENV to put it elsewhere.
VENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kgbf2/venv
PYTHON ?= python3
BIN := $(VENV)/bin
# Identifies the checkout and the dependencies that the environment was installed for.
INSTALL_KEY := $(shell { pwd; cat pyproject.toml; } | cksum)

.PHONY: demo test lint neo4j install

demo: install
	"$(BIN)/kgbf2" demo

# The xdist workers use all cores, so each gets one thread. eatmydata, if installed, skips every fsync.
test: install
	OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 $(shell command -v eatmydata) \
		"$(BIN)/pytest" --numprocesses=auto --maxprocesses=4 --dist=loadgroup --no-loadscope-reorder

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

neo4j: install
	"$(BIN)/python" tools/neo4j/server.py

install:
ifneq ($(INSTALL_KEY),$(shell cat "$(VENV)/installed" 2>/dev/null))
	test -x "$(BIN)/uv" || { $(PYTHON) -m venv "$(VENV)" && "$(BIN)/pip" install --quiet uv; }
	"$(BIN)/uv" pip install --quiet --compile-bytecode --python "$(BIN)/python" --editable ".[dev,encoder,large]"
	echo "$(INSTALL_KEY)" > "$(VENV)/installed"
endif
	@"$(BIN)/python" -m compileall -q kgbf2 loaders plugins
