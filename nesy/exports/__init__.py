"""Rules in other notations."""
