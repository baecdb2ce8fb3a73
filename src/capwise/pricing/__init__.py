"""Prices, and what is known of providers."""
