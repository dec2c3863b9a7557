"""Runs a user's program under `sim` or `check`, and reports its findings."""
