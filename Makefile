# Each target makes its own environment, with the tested versions of constraints.txt if this Python
# has them. TESTED_VERSIONS_ONLY=1 makes it an error if it has not.
PYTHON ?= python3
VENV ?= .venv
LOWEST_VENV ?= .venv-lowest
OUT ?= gpu-results
NOTEBOOK ?= force
BIN := $(VENV)/bin
INSTALL := scripts/install.sh $(VENV)

.PHONY: demo test test-quick docs lint test-lowest check-release check-earth2studio benchmark gpu-check check-goldens capture-goldens

demo: $(VENV)/.package
	$(BIN)/weatherzoo demo --out demo --overwrite

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

test-quick: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile @tests/quick.txt

# The site, in site/. Any broken link within it is an error. NOTEBOOK=off leaves the notebook unrun.
docs: $(VENV)/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site \
		--define nb_execution_mode=$(NOTEBOOK) --doctree-dir site/.doctrees . site/html

# With each library at its floor in pyproject.toml. TORCH=VERSION takes that version of torch instead.
test-lowest:
	$(PYTHON) -m venv $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/python -m pip install --quiet --no-compile --editable ".[all]" \
		hypothesis pytest scores $(if $(TORCH),torch==$(TORCH)) \
		$$(grep -oE '[[:alnum:]_-]+>=[0-9.]+' pyproject.toml $(if $(TORCH),| grep -v ^torch) | sed 's/>=/==/')
	OMP_NUM_THREADS=1 $(LOWEST_VENV)/bin/python -m pytest -q $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# FROM is what pip installs in place of a fresh wheel, such as a git URL.
check-release:
	PYTHON="$(PYTHON)" scripts/check_release.sh $(if $(FROM),"$(FROM)")

# Apart from VENV, since Earth2Studio is large and needs an older netCDF4 than constraints.txt has.
check-earth2studio:
	set -e; venv=$$(mktemp -d); trap 'rm -rf "$$venv"' EXIT; \
	$(PYTHON) -m venv "$$venv"; \
	install="$$venv/bin/python -m pip install --quiet --no-compile $$(grep ^torch== constraints.txt)"; \
	$$install; \
	for version in 0.19.0 1.0.0; do \
		$$install ".[onnx]" hypothesis pytest earth2studio==$$version; \
		"$$venv/bin/python" -m pytest -q tests/interop/test_earth2studio_workflows.py; \
	done

# PHYSICSNEMO and EARTH2STUDIO are each the Python of an environment that has that peer, and AGAINST
# is an earlier checkout.
benchmark: $(VENV)/.package
	$(BIN)/python scripts/benchmark.py $(CASES) $(if $(AGAINST),--against "$(AGAINST)") \
		$(if $(PHYSICSNEMO),--physicsnemo "$(PHYSICSNEMO)") \
		$(if $(EARTH2STUDIO),--earth2studio "$(EARTH2STUDIO)")

# GPU_PYTHON skips the set-up, for an environment that has the package and its own build of torch.
gpu-check: $(if $(GPU_PYTHON),,$(VENV)/.dev)
	$(or $(GPU_PYTHON),$(BIN)/python) scripts/gpu_check.py "$(OUT)"

check-goldens capture-goldens: %-goldens: $(VENV)/.package
	$(BIN)/python scripts/regen_reference.py $*

$(VENV)/.package: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.package
	$(INSTALL) --editable ".[dev]"
	touch $@
