"""Task splits: roles, near-duplicate groups, manifests and the register of spent validation tasks."""
