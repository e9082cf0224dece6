"""Builds tasks from a repository, and panels for tasks."""
