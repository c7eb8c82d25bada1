"""Inputs for models."""
