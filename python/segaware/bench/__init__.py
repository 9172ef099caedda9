"""Timing the shipped layers and nets beside the same work in PyTorch."""
