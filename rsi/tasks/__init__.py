"""The Task type, and one module for each file format."""
