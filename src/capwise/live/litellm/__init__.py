"""A one-stage policy inside LiteLLM's proxy."""
