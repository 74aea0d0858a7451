"""Reports, advice, replay and rank grouping: pure functions of records."""
