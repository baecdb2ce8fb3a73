"""Collecting outcomes: the journal, the judge and the vote."""
