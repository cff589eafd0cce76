# Needs only Python 3.10 or later. Each target makes the environment it runs in.
# ARGS is passed on: make test ARGS="-k capacity"

PYTHON ?= python3
ARGS ?=

.PHONY: help demo test lint bench bench-extras test-oldest test-agents test-stack test-upstream mysqlclient constraints dashboard

help:
	@echo "make demo           run a small application into pool exhaustion and show the report"
	@echo "make test           run the tests"
	@echo "make lint           run ruff and mypy"
	@echo "make bench          measure the agent's cost; ARGS=--all runs the whole matrix"
	@echo "make bench-extras   add ddtrace and mysqlclient to that matrix"
	@echo "make test-oldest    run the contract on the oldest Python, SDK and libraries that we claim"
	@echo "make test-agents    run beside the real ddtrace, logfire and sentry-sdk"
	@echo "make test-stack     test the Collector, Prometheus and Grafana configuration"
	@echo "make test-upstream  run the libraries' own test suites under the agent"
	@echo "make mysqlclient    build mysqlclient, so that make test covers it too"
	@echo "make dashboard      generate dashboards/pooltrace.json again"
	@echo "make constraints    pin the dependencies again; ARGS=--upgrade takes newer versions"

inside = PATH="$$PWD/$(<D)/bin:$$PATH" $(<D)/bin/python -m

demo: .venv-demo/.installed
	@.venv-demo/bin/pooltrace demo $(ARGS)

test: .venv/.installed
	$(inside) pytest --ignore=tests/agents --ignore=tests/stack --ignore=tests/upstream $(ARGS)

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: .venv-bench/.installed
	$(inside) benchmarks $(ARGS)

test-oldest: .venv-oldest/.installed
	$(inside) pytest tests/contract tests/telemetry tests/model tests/drivers/test_psycopg_*.py $(ARGS)

test-agents: .venv-agents/.installed
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(inside) pytest -p timeout -p xdist tests/agents $(ARGS)

test-stack: .venv/.installed
	$(inside) pytest tests/stack $(ARGS)

test-upstream: .venv/.installed
	$(inside) tests.upstream $(ARGS)

dashboard: .venv/.installed
	$(inside) dashboards.generate

mysqlclient: .venv/.installed
	.venv/bin/python -m $(install) --group mysqlclient

bench-extras: .venv-bench/.installed
	.venv-bench/bin/python -m $(install) --group mysqlclient --group ddtrace

pin = .venv/bin/uv pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate \
	--all-extras --group mysqlclient pyproject.toml $(ARGS)

constraints: .venv/.installed
	$(pin) --group test --group lint --output-file constraints.txt
	$(pin) --group agents --output-file constraints-agents.txt
	$(pin) --group bench --group ddtrace --output-file benchmarks/constraints.txt

# Python 3.10 comes from PATH, or else from conda-forge.
conda_python = from pooltrace.throwaway.conda import conda_programs; print(conda_programs("python=3.10") / "python")

.venv-oldest/.installed: .venv/.installed constraints-oldest.txt
	@echo "Installing into $(@D)"
	@.venv/bin/uv venv --quiet --clear $(@D) --python \
		"$$(python3.10 -c 'import sys; print(sys.executable)' 2>/dev/null || .venv/bin/python -c '$(conda_python)')"
	@.venv/bin/uv pip install --quiet --python $(@D) --constraint constraints-oldest.txt --editable '.[demo]' \
		--group test $$(.venv/bin/python -c 'import MySQLdb' 2>/dev/null && echo --group mysqlclient)
	@touch $@

pins = constraints.txt
install = pip install --quiet --disable-pip-version-check --constraint $(pins)

.venv/.installed: groups = --group test --group lint
.venv-agents/.installed: groups = --group agents
.venv-agents/.installed: pins = constraints-agents.txt
.venv-bench/.installed: groups = --group bench
.venv-bench/.installed bench-extras: pins = benchmarks/constraints.txt

# The start-up files are copied into an environment, even by an editable install.
# Debian ships Python without ensurepip; there the system's pip seeds the environment.
.venv/.installed .venv-demo/.installed .venv-agents/.installed .venv-bench/.installed: \
		pyproject.toml constraints.txt $(wildcard instrumentation/startup/*)
	@echo "Installing into $(@D)"
	@test -x $(@D)/bin/python || { \
		$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or later is needed: make PYTHON=python3.12 ...")' \
		&& $(PYTHON) -m venv --without-pip $(@D); }
	@$(@D)/bin/python -c 'import pip' 2>/dev/null \
		|| $(@D)/bin/python -m ensurepip >/dev/null 2>&1 \
		|| $(PYTHON) -m pip install --quiet --target $(@D)/lib/python3*/site-packages pip \
		|| { echo "Cannot put pip into $(@D). On Debian or Ubuntu, install python3-venv." >&2; exit 1; }
	@$(if $(groups),$(@D)/bin/python -m $(install) 'pip>=25.1')
	@$(@D)/bin/python -m $(install) --editable '.[demo]' $(groups)
	@touch $@
