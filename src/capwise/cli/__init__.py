"""Each command parses, calls one library function and prints. Imports are lazy, to keep --help quick."""
