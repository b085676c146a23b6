import sqlite3
from contextlib import closing, contextmanager

MIGRATIONS = [
    "CREATE TABLE products (tenant TEXT, sku TEXT, cents INTEGER, PRIMARY KEY (tenant, sku))",
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, tenant TEXT, sku TEXT, cents INTEGER)",
    "ALTER TABLE orders ADD COLUMN state TEXT DEFAULT 'placed'",
]
PRICES = {"tea": 450, "mug": 1200, "kettle": 3900}


@contextmanager
def transaction(path):
    with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        connection.row_factory = sqlite3.Row
        yield connection


def migrate(path):
    with transaction(path) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        for statement in MIGRATIONS[version:]:
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    return len(MIGRATIONS) - version


def seed(path, tenant):
    with transaction(path) as database:
        rows = [(tenant, sku, cents) for sku, cents in PRICES.items()]
        database.executemany("INSERT OR REPLACE INTO products VALUES (?, ?, ?)", rows)
    return len(rows)


def sales(path):
    """The amount of each shipped order, by tenant and order id."""
    report = {}
    with transaction(path) as database:
        for order in database.execute("SELECT * FROM orders WHERE state = 'shipped'"):
            report.setdefault(order["tenant"], {})[order["id"]] = order["cents"]
    return report
