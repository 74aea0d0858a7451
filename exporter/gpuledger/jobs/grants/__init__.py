"""The ways to learn which devices a job was granted."""
