environment: prod
warehouse: {kind: duckdb, path: warehouse.duckdb}
tables:
  arrival: {business_key: id, path: arrival/*.csv, loaded_at: true, hash: email}
  given: {business_key: id, path: given/*.csv}
  ordered: {business_key: [region, id], path: ordered/*.csv, order_by: at}
  snapshot: {business_key: id, path: snapshot/*.csv, snapshot: true}
  events: {business_key: id, path: events/*.jsonl}
  adopted: {business_key: id, path: adopted/*.csv, order_by: n}
