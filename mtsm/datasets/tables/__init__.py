"""Caption tables. Each source gives rows of text, and one reader turns them into records."""
