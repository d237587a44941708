"""Reports on jobs, runs and destinations, read from the ledger and the receipts."""
