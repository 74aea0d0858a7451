PYTHON ?= python3
BIN := .venv/bin
# Where Python is told not to keep bytecode, each of the many commands that these start would compile it all again.
COMPILE := $(BIN)/python -m compileall -q exporter scripts

.PHONY: run test test-slurm test-slurm-testing test-other-schedulers test-prometheus-testing test-gpu lint generate packages bench

run: .venv/ready
	@$(COMPILE)
	@$(BIN)/python -m scripts.run

test: .venv/ready-for-tests
	$(BIN)/python -m scripts.tools
	$(COMPILE)
	$(BIN)/pytest -q -n 4

test-slurm: .venv/ready-for-tests
	SLURM_VM_TIMEOUT=3600 $(BIN)/python -m tests.slurm $(ARGS)

# Debian testing changes daily, so these three are not in CI.
test-slurm-testing: .venv/ready-for-tests
	SLURM_VM_TIMEOUT=2400 $(BIN)/python -m tests.slurm --guests forky-v2 $(ARGS)

test-other-schedulers: .venv/ready-for-tests
	SLURM_VM_TIMEOUT=2400 $(BIN)/python -m tests.slurm --guests htcondor-and-containers grid-engine postgresql packages ansible ansible-apart $(ARGS)

test-prometheus-testing: export PROMETHEUS_SUITE = forky
test-prometheus-testing: .venv/ready-for-tests
	$(BIN)/python -m scripts.tools
	.tools/forky/bin/prometheus --version | head -1
	.tools/forky/bin/prometheus-alertmanager --version | head -1
	$(BIN)/pytest -q -n 4 tests/rules tests/history tests/commands tests/outputs $(ARGS)

# GPU nodes often reach no package index, so this installs nothing. See build/gpu.
test-gpu:
	$(PYTHON) -m tests.gpu $(ARGS)

lint: .venv/ready-for-tests build/ansible/bin/ansible-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 exporter
	$(BIN)/lint-imports --no-cache
	PATH="$(CURDIR)/build/ansible/bin:$$PATH" ansible-lint --offline --strict --profile production -q deploy/ansible

generate: .venv/ready-for-tests
	$(BIN)/python -m scripts.generate

packages: .venv/ready-for-tests
	$(BIN)/python -m scripts.package

bench: .venv/ready-for-tests build/peer/bin/nvitop-exporter
	$(BIN)/python -m bench $(ONLY)

build/peer/bin/nvitop-exporter:
	$(PYTHON) -m venv build/peer
	build/peer/bin/pip install -q nvitop-exporter==1.7.2

# Apart, since it brings all of Ansible, with pins of its own.
build/ansible/bin/ansible-lint:
	$(PYTHON) -m venv build/ansible
	build/ansible/bin/pip install -q ansible-lint==26.11.0 ansible-core==2.19.15

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[hub]'
	touch $@

.venv/ready-for-tests: .venv/ready
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# To carry to a GPU node that has neither these packages nor an index.
build/gpu: pyproject.toml
	rm -rf $@ $@.new
	$(PYTHON) -m pip install -q --target $@.new nvidia-ml-py prometheus-client psutil
	mv $@.new $@

# Apart, since it wants an older nvidia-ml-py.
build/gpu-peer:
	$(PYTHON) -m pip install -q --target $@ nvitop-exporter==1.7.2
