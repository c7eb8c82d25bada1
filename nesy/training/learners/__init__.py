"""What `nesy.fit` asks of each kind of model."""
