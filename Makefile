# Each target makes the environment that it needs. The demo's holds no torch.
PYTHON ?= python3
export PYTHON

.PHONY: demo test test-engines test-model test-sglang test-vllm engines lint clean
.PHONY: accuracy bench conformance fleet fuzz histories ownership scaling soak templates

demo: .venv-demo/installed
	@.venv-demo/bin/sidecar demo

test: .venv/installed
	.venv/bin/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

# With `make -j2`, the two engines are tested side by side.
test-engines: test-vllm test-sglang

test-sglang test-vllm: .venv/clients engines
	.venv/bin/pytest -q tests/real --engine $(@:test-%=%)

# A real model on a CPU. It needs 10 GB of memory and a download of 6 GB, so CI leaves it out.
test-model: .venv/installed
	.venv/bin/python -m tests.model

# Installs the official SGLang and vLLM on first use: see docs/testing.md.
engines:
	bash tests/real/engines/engine install sglang
	bash tests/real/engines/engine install vllm
	bash tests/real/engines/engine install sglang-0.5.9
	bash tests/real/engines/engine install vllm-0.17.1

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict sidecar
	.venv/bin/lint-imports --no-cache

bench: .venv-bench/installed .venv/installed
	PATH="$(CURDIR)/.venv-bench/bin:$$PATH" python -m benchmarks.proxies
	.venv/bin/python -m benchmarks.frontend_cost
	.venv/bin/python -m benchmarks.engine_cost
	.venv/bin/python -m benchmarks.grammar_cost

soak fleet: .venv-bench/installed
	PATH="$(CURDIR)/.venv-bench/bin:$$PATH" python -m benchmarks.$@

fuzz: .venv/installed
	.venv/bin/python -m tests.fuzz

accuracy conformance histories ownership scaling templates: .venv/installed
	.venv/bin/python -m benchmarks.$@

clean:
	rm -rf .venv .venv-* dist

.venv/installed: EXTRAS = [test,lint]
.venv-bench/installed: EXTRAS = [bench]
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install -q -e '.$(EXTRAS)'
	@touch $@

.venv/clients: .venv/installed
	.venv/bin/pip install -q -e '.[test,clients]'
	@touch $@
