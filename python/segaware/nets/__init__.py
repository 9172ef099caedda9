"""The registry of models, net definitions, their weights, and trained models."""
