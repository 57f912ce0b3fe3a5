"""A live Postgres: a snapshot, then its log through logical replication."""
