"""Per-test filtering and extension of the merged suite, mostly without inference. Not part of the paper's engine."""
