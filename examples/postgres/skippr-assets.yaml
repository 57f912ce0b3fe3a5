warehouse:
  kind: duckdb
  path: ${EXAMPLE_FOLDER}/shop.duckdb
source:
  kind: postgres
  host: 127.0.0.1
  port: ${EXAMPLE_PORT}
  user: postgres
  database: postgres
  canary_table: skippr_canary
tables:
  orders: # the business key is the primary key
