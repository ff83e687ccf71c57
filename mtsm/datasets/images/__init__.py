"""Finding the file that a row of a data set names."""
