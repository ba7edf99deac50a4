"""Campaigns through ReFrame."""
