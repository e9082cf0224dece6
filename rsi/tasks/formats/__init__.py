"""Readers and writers of task file formats."""
