"""Segmentation, and the preprocessing of raw runs."""
