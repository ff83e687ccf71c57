"""Features that users bring: one reader a format, and the import into a store."""
