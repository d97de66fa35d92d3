"""Discriminators, and the alignment of two domains that they drive."""
