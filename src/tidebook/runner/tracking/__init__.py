"""Following the changes in the tables that models, checks and exports read. Start with jobs.py.

Each window has a fingerprint of the rows that it reads. The tables' change logs say which windows to fingerprint again,
and a window whose fingerprint differs gets a mark. All of this is stored beside the tables, so a backup of the database
holds a state that fits its rows. The ledger has only a copy of the marks.
"""
