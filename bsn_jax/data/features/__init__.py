"""Features and curves: their files, and reading many videos of them."""
