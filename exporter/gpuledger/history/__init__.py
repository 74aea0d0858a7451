"""The past, as the same records whether it comes from Prometheus or from ledger.db."""
