"""Out-of-sample evaluation, cascade economics, and the whole job as one function."""
