"""The layers that turn features into scores."""
