"""Slurm's records: reading them, matching them with the books, and what they say of free time."""
