"""Caption tables. Each source gives rows of text, and one reader makes records of them."""
