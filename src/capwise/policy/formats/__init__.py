"""Earlier policy formats. Only `policy.store` imports these, and it gives today's objects."""
