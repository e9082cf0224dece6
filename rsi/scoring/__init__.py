"""Verdicts, metrics, coverage and failure classes."""
