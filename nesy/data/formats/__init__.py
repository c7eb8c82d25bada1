"""The formats of a table's file, and finding its header."""
