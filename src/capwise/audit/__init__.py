"""Cap effects in a log, paired comparison, and the adoption gate."""
