"""A database table as a destination, the same for every engine. Start with destination.py and transaction.py."""
