PYTHON ?= python3
BIN := .venv/bin

# pip would compile every module. Python saves the few that are used, or each process would compile them again.
export PYTHONDONTWRITEBYTECODE :=
INSTALL := PYTHONWARNINGS='ignore:Compat editable' $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
# The compat mode puts the checkout on the path, so that a user's own data/ folder cannot hide ours.
# setuptools warns of that mode, which is nothing that a user can mend.
EDITABLE := --config-settings editable_mode=compat --editable

WORKERS ?= 2
# A worker has one core, and takes a file at a time.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

.PHONY: install loops bytecode dev run test check lint peers nautilus

# What a run needs. The pip that comes with Python 3.11 takes nearly three times as long to choose the packages.
install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) pip
	$(INSTALL) $(EDITABLE) .
	$(MAKE) --no-print-directory --jobs 2 loops bytecode
	touch $@

loops:
	$(BIN)/python -m algos.cpu --learner forecast

bytecode:
	$(BIN)/python -c 'import tune_configs.run.pipeline, tune_configs.search.algorithms, evaluation.report.page, scipy.stats'

# The test tools too, and the classic learner's loops.
dev: .venv/installed-dev

.venv/installed-dev: .venv/installed
	$(INSTALL) $(EDITABLE) '.[dev]'
	$(BIN)/python -m algos.cpu
	touch $@

# The demo's arrays are too small to share out, and on a busy machine threads mostly wait for each other.
run: install
	OMP_NUM_THREADS=1 $(BIN)/python -m tune_configs.hyperopt

test: dev
	$(PYTEST) $(TESTS)

check: lint
	$(PYTEST) -m 'not ray and not long' $(TESTS)

# What `python -m benchmarks` compares us with. No TorchRL wheel is built for our torch.
peers: dev nautilus
	$(INSTALL) arch==9.0.0 cpprb==11.0.0 gym-trading-env==0.3.5 lightgbm==4.7.0
	$(PYTHON) -m venv .venv-torchrl
	.venv-torchrl/bin/pip install --quiet torch==2.12.1 torchrl==0.13.3
	$(PYTHON) -m venv .venv-vectorbt
	.venv-vectorbt/bin/pip install --quiet vectorbt==1.2.2

# The outside check of our fills, for `python -m benchmarks.nautilus` and its test. It needs an older pandas.
nautilus: .venv-nautilus/installed

.venv-nautilus/installed:
	$(PYTHON) -m venv .venv-nautilus
	.venv-nautilus/bin/pip install --quiet --no-compile nautilus_trader==1.221.0 pandas==2.3.3
	touch $@

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
