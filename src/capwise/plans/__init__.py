"""Checks and plans, and their replay over recorded outcomes."""
