"""Recipes: all experiments of a paper, as a sequence of resumable stages."""
