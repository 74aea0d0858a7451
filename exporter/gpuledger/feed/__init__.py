"""What a node tells the hub: its ledger, page by page. docs/feed.md describes the format."""
