PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slurm test-gpu lint generate packages bench

run: .venv/ready
	@$(BIN)/python -m scripts.run

test: .venv/ready-for-tests
	$(BIN)/python -m scripts.tools
	$(BIN)/pytest -q -n 4

test-slurm: .venv/ready-for-tests
	SLURM_VM_TIMEOUT=2400 $(BIN)/python -m tests.slurm

# GPU nodes often reach no package index, so this needs only Python, nvidia-smi and pynvml.
test-gpu: build/gpu/pynvml.py
	PYTHONPATH=exporter:build/gpu $(PYTHON) -m tests.gpu

lint: .venv/ready-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

generate: .venv/ready-for-tests
	$(BIN)/python -m scripts.generate

packages: .venv/ready-for-tests
	$(BIN)/python -m scripts.package

bench: .venv/ready-for-tests build/peer/bin/nvitop-exporter
	$(BIN)/python -m bench $(ONLY)

build/peer/bin/nvitop-exporter:
	$(PYTHON) -m venv build/peer
	build/peer/bin/pip install -q nvitop-exporter==1.7.2

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/ready-for-tests: .venv/ready
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

build/gpu/pynvml.py:
	$(PYTHON) -m pip install -q --target build/gpu nvidia-ml-py prometheus-client
