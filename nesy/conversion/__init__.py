"""Other libraries' trees, forests and boosters as exact models. See `convert`."""
