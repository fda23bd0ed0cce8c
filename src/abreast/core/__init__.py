"""Calls, results, tools, effects and the schedule. No I/O."""
