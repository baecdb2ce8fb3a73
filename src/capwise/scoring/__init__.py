"""Folds, the oracle, frontiers and intervals."""
