"""Mines one task from each Python function of a repository."""
