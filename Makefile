# Each goal makes its own environment from a pinned lock, so it needs only Python 3.11 or later.
PYTHON ?= python3
# PyTorch stands outside the locks, since what it needs depends on the build that pip finds.
TORCH = torch==2.13.0
BENCHMARKS ?= survey commands cluster sharded_booster beyond_memory \
	booster linear bayes neural svm neighbors trees rules relational tuning reading \
	contributions clustering density pca tsne anomalies semi_supervised explore deployment serving \
	monitor online networks sequences deep denoise evolution reinforcement

.PHONY: demo test sklearn-tests lint docs signatures installs pictures bench accuracy lock clean

demo: .venv/demo/ready
	.venv/demo/bin/tercet train examples/penguins.csv --target body_mass_g --out demo-out --overwrite

# PyTorch's idle threads would otherwise spin, and starve the other test processes.
test: .venv/dev/ready
	OMP_WAIT_POLICY=passive .venv/dev/bin/python -m pytest --numprocesses logical --maxprocesses 4 --dist worksteal

# scikit-learn's own tests, from its wheel, with Tercet's classes in place of their namesakes.
SKLEARN_TESTS ?= sklearn
sklearn-tests: .venv/dev/ready
	OMP_NUM_THREADS=1 PYTHONPATH=tests/scikit_learn .venv/dev/bin/python -m pytest -p in_place --quiet \
		--config-file /dev/null -p no:cacheprovider --numprocesses logical --pyargs $(SKLEARN_TESTS)

# The list of kernels that `tercet warmup` compiles is what the tests compile from cold.
signatures: .venv/dev/ready
	export TERCET_CACHE_DIR=$$(mktemp -d); $(MAKE) test; .venv/dev/bin/python scripts/list_signatures.py

docs: .venv/dev/ready
	NO_MKDOCS_2_WARNING=1 .venv/dev/bin/mkdocs build --strict

lint: .venv/dev/ready
	.venv/dev/bin/ruff check .
	.venv/dev/bin/ruff format --check .
	.venv/dev/bin/mypy
	.venv/dev/bin/lint-imports

# Needs uv. make installs PYTHONS="3.12 /path/to/python"
installs:
	$(PYTHON) scripts/check_installs.py $(PYTHONS)

# Needs Chromium.
pictures: .venv/demo/ready
	.venv/demo/bin/python scripts/report_pictures.py

# make bench BENCHMARKS=booster CASES=adult
bench: .venv/bench/ready
	set -e; for name in $(BENCHMARKS); do .venv/bench/bin/python -m benchmarks.$$name $(CASES); done

accuracy: .venv/bench/ready
	.venv/bench/bin/python -m benchmarks.accuracy $(CASES)
	.venv/bench/bin/python -m benchmarks.deadlines
	.venv/bench/bin/python -m benchmarks.pipelines
	.venv/bench/bin/python -m benchmarks.coverage

.PRECIOUS: .venv/%/ready
.venv/%/ready: requirements/%.txt pyproject.toml
	$(PYTHON) -m venv --clear .venv/$*
	.venv/$*/bin/python -m pip install --quiet --no-deps --requirement $< --editable .
	$(if $(filter demo,$*),,.venv/$*/bin/python -m pip install --quiet --constraint $< $(TORCH))
	.venv/$*/bin/python -m compileall -q src
	touch $@

# Needs uv. The locks hold for every platform and Python version.
LOCK = uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
ALL = --all-extras --group dev --group docs --excludes /dev/stdin
lock:
	echo torch | $(LOCK) $(ALL) --group bench --output-file requirements/bench.txt
	echo torch | $(LOCK) $(ALL) --constraint requirements/bench.txt --output-file requirements/dev.txt
	$(LOCK) --constraint requirements/bench.txt --output-file requirements/demo.txt

clean:
	rm -rf .venv demo-out
