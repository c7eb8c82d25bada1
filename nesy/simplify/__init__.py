"""Shorter rulebooks."""
