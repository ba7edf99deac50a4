"""Checks and runs on this node, and what is remembered between them."""
