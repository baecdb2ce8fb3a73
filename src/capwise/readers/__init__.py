"""Reading users' files: sheets, cells, and the logs of other tools."""
