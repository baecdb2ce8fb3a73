"""The search for plans, and tuning a policy to a spend."""
