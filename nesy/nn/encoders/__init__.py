"""Encoders: torch modules from inputs to concept logits."""
