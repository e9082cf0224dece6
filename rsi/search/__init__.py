"""Propose, screen, track, freeze and gate."""
