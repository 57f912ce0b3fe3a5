PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
READY := .venv/.ready
WAGTAIL := .tools/wagtail
VALKEY := .tools/valkey
export DAGSTER_DISABLE_TELEMETRY := 1
# Where Python may not write bytecode itself, each process would compile Dagster again.
export UV_COMPILE_BYTECODE := 1

.PHONY: run ui run-database run-postgres run-mysql run-mongodb run-kafka run-dbt run-cluster run-migrations test test-long quick test-versions lint conformance crashes crashes-mongodb upgrades simulate bench pins servers compiled

run: $(READY)
	@$(BIN)/python examples/shop/run.py

ui: $(READY)
	$(BIN)/skippr-assets ui -c examples/shop/skippr-assets.yaml

run-postgres: $(READY) servers
	@$(BIN)/python examples/postgres/run.py

run-mysql: $(READY) servers
	@$(BIN)/python examples/mysql/run.py

run-mongodb: $(READY) servers
	@$(BIN)/python examples/mongodb/run.py

run-kafka: $(READY)
	@$(BIN)/python examples/kafka/run.py

run-database: $(READY) servers
	@$(BIN)/python -m examples.database.run

run-dbt: $(READY)
	@cd examples/dbt && PATH="$(abspath $(BIN)):$$PATH" && dbt parse --quiet && python run.py

run-cluster: $(READY) $(VALKEY) servers
	@$(BIN)/uv pip install --quiet --python $(BIN)/python -c requirements-dev.txt -r examples/cluster/requirements.txt
	@$(BIN)/python -m examples.cluster.run

run-migrations: $(READY) $(WAGTAIL)/.ready servers
	@$(BIN)/python -m examples.migrations.run $(WAGTAIL)/bin/python

# Three workers suit two cores, since the daemon's test mostly waits for the clock.
test: compiled servers
	$(BIN)/pytest -n 3 --dist worksteal -m "not long"

test-long: compiled servers
	$(BIN)/pytest -n 3 --dist worksteal -m long

quick: compiled
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

# make test-versions, or VERSIONS=postgres-13 for one
test-versions: $(READY)
	CONDA=$(CONDA) bash .ci/versions $(VERSIONS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict skippr_assets
	$(BIN)/lint-imports

# make conformance WAREHOUSE=md:analytics, or WAREHOUSE='bigquery://project/dataset?location=EU', or BROKER=host:9092
conformance: $(READY)
	$(if $(WAREHOUSE)$(BROKER),,$(error Set WAREHOUSE to md:DATABASE or bigquery://PROJECT/DATASET?location=EU, or BROKER to HOST:PORT))
	$(if $(WAREHOUSE),$(BIN)/pytest skippr_assets_tests/conformance --warehouse "$$WAREHOUSE")
	$(if $(BROKER),SKIPPR_TEST_BROKER="$$BROKER" $(BIN)/pytest skippr_assets_tests/sources/kafka/test_conformance.py)

crashes: $(READY) servers
	$(BIN)/python -m skippr_assets_tests.sources.postgres.crashes 200
	$(BIN)/python -m skippr_assets_tests.sources.mysql.crashes 200

# 100 kills, 10 elections on three members, and a sharded cluster.
crashes-mongodb: $(READY) servers
	$(BIN)/python -m skippr_assets_tests.sources.mongodb.crashes 100 10
	$(BIN)/pytest skippr_assets_tests/sources/mongodb/clusters.py

# Each release, taken from git, starts a mirror that this code carries on.
upgrades: $(READY) servers
	$(BIN)/pytest skippr_assets_tests/sources/*/upgrades.py

# make simulate MINUTES=30 SOURCE=mariadb, or with SEED=7 to start from that seed
simulate: $(READY) servers
	$(BIN)/python -m skippr_assets_tests.simulator explore --source $(or $(SOURCE),postgres) \
		--minutes $(or $(MINUTES),5) $(if $(SEED),--seed $(SEED))

bench: compiled servers
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks $(CASES)

pins: $(READY)
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements-dev.txt

# The tests start hundreds of processes. See UV_COMPILE_BYTECODE.
compiled: $(READY)
	@$(BIN)/python -m compileall -q skippr_assets skippr_assets_tests examples benchmarks

servers: $(READY)
	@sh .ci/servers

$(VALKEY):
	$(CONDA) create --yes --quiet --prefix $(abspath $@) --override-channels --channel conda-forge valkey-server

$(WAGTAIL)/.ready: examples/migrations/requirements.txt | $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(WAGTAIL)
	$(BIN)/uv pip install --quiet --python $(WAGTAIL)/bin/python -r $<
	touch $@

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$$(grep '^uv==' requirements-dev.txt)"
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@
