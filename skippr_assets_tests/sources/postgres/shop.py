from skippr_assets_tests.sources.database import shop

LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 400))"
"""SQL for a value that Postgres stores out of line, and so leaves out of the log while it is unchanged."""


class Shop(shop.Shop):
    schema = "public"

    def __init__(self, cluster, database, folder):
        source = {"kind": "postgres", "host": "127.0.0.1", "port": cluster.port, "user": "postgres"}
        super().__init__(source | {"database": database, "slot": database}, folder)
        self.cluster = cluster

    def __enter__(self):
        with self.cluster.connect() as admin:
            admin.execute(f"CREATE DATABASE {self.database}")
        return self

    def __exit__(self, *_):
        self.sql(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active AND NOT temporary"
        )

    def sql(self, *statements):
        """Run each in a transaction of its own, and return the rows of the last."""
        with self.cluster.connect(self.database) as connection:
            cursor = [connection.execute(statement) for statement in statements][-1]
            return cursor.fetchall() if cursor.description else None

    def fill(self, count):
        self.sql("ALTER TABLE orders SET (autovacuum_enabled = false)")  # its maps would add to the table's size
        self.sql(f"INSERT INTO orders SELECT n, repeat('x', 200) || n FROM generate_series(1, {count}) AS n")

    def retype(self, column, kind):
        self.sql(f"ALTER TABLE orders ALTER {column} TYPE {kind} USING {column}::{kind}")

    def rekey(self, *columns):
        self.sql(f"ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY ({', '.join(columns)})")

    def lose_log(self):
        self.sql(f"SELECT pg_drop_replication_slot('{self.database}')")

    def slot_position(self):
        return self.sql(
            f"SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = '{self.database}'"
        )[0][0]
