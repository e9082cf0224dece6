"""Mirrors a ledger into MLflow and serves its dashboard."""
