"""Errors, the frozen base model, digests, atomic files, git and threads."""
