warehouse:
  kind: duckdb
  path: shop.duckdb
source:
  kind: files
  path: ../shop/changes/*.jsonl
tables:
  customers:
    business_key: [customer_id]
  orders:
    business_key: [order_id]
