"""Write two made-up source systems, sources/crm.db and sources/shop.db, with five days of orders each."""

import sqlite3
from contextlib import closing
from pathlib import Path

Path("sources").mkdir(exist_ok=True)
for system, price in (("crm", 1000), ("shop", 250)):
    with closing(sqlite3.connect(f"sources/{system}.db")) as db, db:
        db.execute("DROP TABLE IF EXISTS orders")
        db.execute("CREATE TABLE orders (id INTEGER, ordered_on DATE, product TEXT, cents INTEGER)")
        orders = [(n, f"2026-01-0{n % 5 + 1}", ("logbook", "sextant")[n % 2], price + n) for n in range(20)]
        db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", orders)
