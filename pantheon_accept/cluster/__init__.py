"""Campaigns through ReFrame, and the gates that hold nodes in Slurm."""
