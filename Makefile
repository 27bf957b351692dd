# The system's Python comes first: the tests also run as a second user, who could not reach an
# interpreter under the first one's home folder.
PYTHON ?= $(shell for python in /usr/bin/python3 python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin

.PHONY: run test stress test-tools test-agents lint bench clean

# CMD goes through the environment unexpanded, so its quotes and dollar signs reach the shell.
unexport CMD
run: export CANARYBOX_COMMAND := $(value CMD)
run: .venv/installed
ifeq ($(value CMD),)
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh docs/demo.sh
else
	@$(BIN)/canarybox run -- sh -c "$$CANARYBOX_COMMAND"
endif

PYTEST := PATH="$$PATH:$(CURDIR)/build/tools/bin" $(BIN)/pytest --numprocesses 4 --dist worksteal
test: test-tools
	$(PYTEST) --by-turns $(ARGS)

stress: test-tools
	CANARYBOX_STRESS=1 $(PYTEST) $(ARGS)

test-tools: .venv/installed-dev
	@.ci/packages test $(BIN)/python
	@.ci/tools "$(CURDIR)/build/tools"

test-agents: .venv/installed-dev build/agents/installed
	@.ci/packages test $(BIN)/python
	$(BIN)/pytest tests/agents/real_agents.py $(ARGS)

# The install scripts put each native program in place, and may start it, so they run confined.
build/agents/installed: tests/agents/package.json tests/agents/requirements.txt | .venv/installed
	mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund
	cd $(@D) && for script in @anthropic-ai/claude-code/install.cjs opencode-ai/postinstall.mjs; do \
		CANARYBOX_HOME=state $(CURDIR)/$(BIN)/canarybox run --quiet -- node node_modules/$$script \
		|| exit; done
	$(PYTHON) -m venv $(@D)/aider
	$(@D)/aider/bin/pip install --quiet --requirement tests/agents/requirements.txt
	@touch $@

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/typecheck/canarybox
	@ln -sf -t build/typecheck/canarybox ../../../sandbox ../../../probes ../../../supervisor
	$(BIN)/mypy -p canarybox
	PYTHONPATH=build/typecheck $(BIN)/lint-imports --no-cache

bench: .venv/installed-dev
	@.ci/packages bench $(BIN)/python
	$(BIN)/python tests/bench/main.py $(ARGS)

clean:
	rm -rf .venv build dist *.egg-info

.venv/installed: pyproject.toml
	@test -n "$(PYTHON)" || { echo "canarybox needs Python 3.11 or later" >&2; exit 1; }
	@.ci/packages run $(PYTHON) >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing canarybox into .venv" >&2
	@$(BIN)/pip install --quiet --use-pep517 --editable . >&2
	@touch $@

# The tests import a small part of these packages, and compiling all of them takes a minute.
.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@touch $@

.PHONY: test-vm test-deploy wheelhouse
test-vm: .venv/installed
	@command -v apt-get >/dev/null || { echo "make test-vm needs Debian or Ubuntu" >&2; exit 1; }
	@.ci/packages vm $(BIN)/python
	$(BIN)/python tests/vm/main.py $(ARGS)

test-deploy: .venv/installed-dev
	@command -v apt-get >/dev/null || { echo "make test-deploy needs Debian or Ubuntu" >&2; exit 1; }
	@.ci/packages deploy $(BIN)/python
	PYTHONPATH=tests/vm $(BIN)/pytest tests/vm/vagrant_files.py $(ARGS)

wheelhouse: .venv/installed
	@vagrant/wheelhouse.sh $(BIN)/python dist/wheelhouse $(EXTRAS)
