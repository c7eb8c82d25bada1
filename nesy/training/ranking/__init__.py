"""Rules that rank: they part rows of different risk, whether or not they change a decision."""
