PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
NEEDED := cv2, lazy_loader, lightning, psutil, rich, timm
PIP_INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

SPEED = -m tests.performance $(if $(AUTHORS),--authors "$(AUTHORS)")

.PHONY: bench test source-digests lock speed gpu-check paper-check slurm-check kill-check FORCE

bench: .venv/installed
	@$(BIN)/densebench bench $(if $(SUITE),"$(SUITE)") $(if $(DATA),--data "$(DATA)") $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 $(ARGS)

# The digests are regenerated only if the golden tests confirm that no built-in model's results changed.
source-digests: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/lightning_modules/test_golden.py
	$(BIN)/python -m benchmarks.config.source_digests

# Resolves the latest releases that pyproject.toml allows, whatever .venv contains.
lock: .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --dry-run --ignore-installed --report .venv/resolution.json ".[dev]"
	$(BIN)/python .ci/write_constraints.py .venv/resolution.json constraints.txt

speed: .venv/installed-peers
	@$(BIN)/python $(SPEED) $(ARGS)

# A machine's own Python is used where it has what the check imports, so that no network is needed.
# It is resolved outside the checkout, where .python-version does not redirect a pyenv shim.
gpu-check:
	@python=$(if $(PYTHON),"$(PYTHON)",$$(cd / && python3 -c "import sys; print(sys.executable)")); \
	if [ -e .venv/installed ] || ! $$python -c "import $(NEEDED)" 2>/dev/null; \
	then $(MAKE) -s .venv/installed || exit; python=$(BIN)/python; fi; \
	$$python -m tests.checks.gpu_check $(ARGS)

paper-check slurm-check kill-check: .venv/installed
	$(BIN)/python -m tests.checks.$(subst -,_,$@) $(ARGS)

# Prints the real path of an interpreter's base executable, if it is PYTHON_VERSION and can create a venv.
PROBE := -c 'import ensurepip, os, sys; \
	"%d.%d" % sys.version_info[:2] == "$(PYTHON_VERSION)" and print(os.path.realpath(sys._base_executable))'

# Runs on every invocation, and modifies its target only if .venv must be created or replaced.
# Each candidate is executed, because a pyenv shim exists even where its version cannot run.
.venv/pyvenv.cfg: FORCE
	@current=$$($(BIN)/python $(PROBE) 2>/dev/null); \
	if [ -n "$(PYTHON)" ]; then \
		python=$$($(PYTHON) $(PROBE)); \
		[ -n "$$python" ] || { echo "PYTHON=$(PYTHON) is not Python $(PYTHON_VERSION) with venv support." >&2; exit 2; }; \
	else python=$$current; fi; \
	IFS=:; for name in python$(PYTHON_VERSION) python3 python; do for directory in $$PATH; do \
		[ -n "$$python" ] || python=$$(PYENV_VERSION=$(PYTHON_VERSION) "$$directory/$$name" $(PROBE) 2>/dev/null); \
	done; done; \
	if [ -z "$$python" ] && command -v uv >/dev/null; then \
		python=$$(uv run --no-project --managed-python --python $(PYTHON_VERSION) python $(PROBE)); \
	fi; \
	if [ -z "$$python" ]; then \
		echo "densebench needs Python $(PYTHON_VERSION) with venv support, and none was found. Install it from" \
			"https://www.python.org/downloads/, or install uv (https://docs.astral.sh/uv/), which downloads it." \
			"Then run make again. For an interpreter outside PATH, pass PYTHON=/path/to/python$(PYTHON_VERSION)." >&2; \
		exit 2; \
	fi; \
	if [ "$$python" != "$$current" ]; then \
		if [ -e $@ ]; then echo "Replacing .venv, which does not run $$python." >&2; rm -rf .venv; \
		elif [ -n "$$(ls -A .venv 2>/dev/null)" ]; then echo ".venv is not a venv. Move it away." >&2; exit 2; fi; \
		"$$python" -m venv .venv; \
	elif [ ! -x $(BIN)/pip ]; then $(BIN)/python -m ensurepip --default-pip >&2; fi

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(PIP_INSTALL) --editable . >&2
	@touch $@

.venv/installed-dev: .venv/installed
	$(PIP_INSTALL) --quiet --editable ".[dev]"
	@touch $@

# vos-benchmark asks for a second OpenCV, which would overwrite ours.
.venv/installed-peers: .venv/installed-dev
	@$(PIP_INSTALL) --quiet scikit-image yacs >&2
	@$(PIP_INSTALL) --quiet --no-deps vos-benchmark==0.1.0 >&2
	@touch $@
