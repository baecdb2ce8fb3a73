"""The outcome table, its readers, prices, and the question x arm arrays."""
