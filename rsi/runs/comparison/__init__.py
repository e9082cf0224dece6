"""Compares two given strategies. A comparison is stored as a run whose search is skipped."""
