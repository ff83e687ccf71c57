"""From users' caption files to a data set."""
