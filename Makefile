PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable

.PHONY: install serve test test-vllm lint

install: .venv/for-development

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/for-serving: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/for-development: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev,forensics]'
	touch $@ .venv/for-serving

serve: .venv/for-serving
	$(BIN)/novelprobe serve $(ARGS)

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

# Run this in an environment that has vLLM. CI leaves out the tests that are marked `exhaustive`.
test-vllm:
	$(PYTHON) -m pytest -m vllm $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
