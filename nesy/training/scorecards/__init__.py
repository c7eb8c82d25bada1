"""Learning scorecards: sparse sums of short conditions, whose totals are log-odds."""
