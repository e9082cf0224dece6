"""Improves a test-writing agent's strategy, and releases a change only on evidence."""
