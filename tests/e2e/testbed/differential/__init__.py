"""Gives hboned and ztunnel the same random input, and compares what their users would see."""
