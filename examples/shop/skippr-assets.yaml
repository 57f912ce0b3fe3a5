warehouse:
  kind: duckdb
  path: shop.duckdb
source:
  kind: files
  path: changes/*.jsonl # Debezium events for two tables. The last file replays part of the first.
tables:
  customers:
    business_key: [customer_id]
    fresh_within: 1d
  orders:
    business_key: [order_id]
    fresh_within: 1d
  products:
    path: products.csv
    business_key: [sku]
    order_by: updated_at
    delete_when: discontinued
    fresh_within: 1d
