"""The policy at work: evidence from the database, the rounds of decisions, and carrying them out."""
