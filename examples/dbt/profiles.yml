analytics:
  target: local
  outputs:
    local:
      type: duckdb
      path: shop.duckdb
      schema: analytics
      # DuckDB allows one writing process, and without this dbt fails while a sync or a check holds the file.
      # It waits 1, 2, 4... seconds between attempts, so the tenth comes after eight and a half minutes.
      retries:
        connect_attempts: 10
