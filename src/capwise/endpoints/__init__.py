"""Models at OpenAI-compatible endpoints: their settings, and calls to them."""
