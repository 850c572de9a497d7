"""The default recipe, which scores a grid of every start and duration."""
