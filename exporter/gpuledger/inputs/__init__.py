"""What users bring: sacct output, CSV, folded stacks, and typed times and durations."""
