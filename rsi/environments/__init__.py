"""Turns a repository into an environment in which its code and tests run."""
