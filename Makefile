IS_SUPPORTED := import sys; sys.exit(sys.version_info < (3, 14))
# The search also runs outside the clone, where pyenv does not insist on the version in .python-version.
PYTHON ?= $(shell for directory in . /; do for python in python3.14 python3.15 python3; do \
	(cd $$directory && $$python -c '$(IS_SUPPORTED)' && $$python -c 'import sys; print(sys.executable)') 2>/dev/null \
	&& exit; done; done)
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: setup.cfg setup.py constraints.txt
	@test -n "$(PYTHON)" || { echo "dglsess needs Python 3.14 or later. Get one with 'uv python install 3.14' or \
	'pyenv install 3.14', then run: make PYTHON=/path/to/python3.14"; exit 1; }
	$(BIN)/python -c 'import pip; $(IS_SUPPORTED)' 2>/dev/null || "$(PYTHON)" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/dglsess demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy dglsess cli
	$(BIN)/lint-imports
