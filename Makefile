PYTHON ?= python3
BIN := .venv/bin

WORKERS ?= 2
# A worker has one core, and takes a file at a time. The tests start hundreds of Pythons, and without saved
# bytecode each would compile torch and Ray again.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest \
	--numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

.PHONY: install run test check lint peers nautilus

install: .venv/installed

# The compat mode puts the checkout on the path, so that a user's own data/ folder cannot hide ours.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]' --config-settings editable_mode=compat
	$(BIN)/python -m algos.cpu
	touch $@

run: install
	$(BIN)/python -m tune_configs.hyperopt

test: install
	$(PYTEST) $(TESTS)

check: lint
	$(PYTEST) -m 'not ray and not long' $(TESTS)

# What `python -m benchmarks` compares us with. No TorchRL wheel is built for our torch.
peers: install nautilus
	$(BIN)/pip install --quiet --constraint constraints.txt cpprb==11.0.0 gym-trading-env==0.3.5 lightgbm==4.7.0
	$(PYTHON) -m venv .venv-torchrl
	.venv-torchrl/bin/pip install --quiet torch==2.12.1 torchrl==0.13.3

# The outside check of our fills, for `python -m benchmarks.nautilus` and its test. It needs an older pandas.
nautilus: .venv-nautilus/installed

.venv-nautilus/installed:
	$(PYTHON) -m venv .venv-nautilus
	.venv-nautilus/bin/pip install --quiet nautilus_trader==1.221.0 pandas==2.3.3
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
