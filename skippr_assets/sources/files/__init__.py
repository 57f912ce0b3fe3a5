"""Change files: finding them, remembering them, and one reader for each format."""
