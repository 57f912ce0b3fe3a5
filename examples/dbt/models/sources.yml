# Written by `skippr-assets dbt-sources`. Run it again after changing the config.
version: 2
sources:
- name: shop
  database: shop
  schema: main
  quoting:
    database: true
    schema: true
    identifier: true
  tables:
  - name: customers
    description: 'Current state: one row for each customer_id. Deleted rows are gone, so it needs no dedup.'
    columns:
    - name: customer_id
      description: Part of the business key. Never null.
    - name: _skippr_order_token
      description: Orders the changes to one row. Compare it as text, within this table only.
  - name: orders
    description: 'Current state: one row for each order_id. Deleted rows are gone, so it needs no dedup.'
    columns:
    - name: order_id
      description: Part of the business key. Never null.
    - name: _skippr_order_token
      description: Orders the changes to one row. Compare it as text, within this table only.
