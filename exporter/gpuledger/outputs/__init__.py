"""What is published. Every output reads a snapshot and nothing else."""
