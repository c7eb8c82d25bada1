"""The text of rulebooks and properties: reading it and printing it."""
