"""Sharpening a model's class scores along the edges in an embedding, or in the image's colors."""
