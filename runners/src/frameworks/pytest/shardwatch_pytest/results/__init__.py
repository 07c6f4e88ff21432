"""Where a worker is, and what pytest's reports add up to there."""
