"""Extract an answer from text, and grade it."""
