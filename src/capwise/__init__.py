"""Decide how to spend LLM calls: which model, under which token cap, with which fallback."""
