"""Models without torch: their files, and their crisp decisions."""
