"""Reasoning shortcuts: misreadings of the concepts that still get every label right."""
