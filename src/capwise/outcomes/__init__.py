"""The outcome table, and its arrays of requests by arms."""
