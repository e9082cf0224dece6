"""The ledger and the other files of a run."""
