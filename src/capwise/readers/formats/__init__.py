"""Other tools' logs, one file a format, each read into the columns of the outcome table."""
