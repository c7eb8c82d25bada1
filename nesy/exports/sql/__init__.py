"""Rules as one SQL expression, which reads cells as the model does."""
