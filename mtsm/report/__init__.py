"""Self-contained HTML pages about runs and captions, and a table for a spreadsheet."""
