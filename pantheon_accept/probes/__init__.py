"""Passive readers. They collect evidence and judge nothing."""
