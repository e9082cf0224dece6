"""Offline models. The simulated one reads the tasks, hidden parts included, and injects mistakes."""
