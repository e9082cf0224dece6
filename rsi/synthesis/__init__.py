"""The engine that turns a strategy and a task into a suite."""
