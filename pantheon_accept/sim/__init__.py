"""Simulated nodes for the demo and the tests. The product does not know about them."""
