"""Reasoners: torch modules from concept logits to decisions, each with a theory."""
