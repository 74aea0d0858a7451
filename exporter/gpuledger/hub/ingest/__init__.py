"""Takes a page of a feed into the database, so that each second is there once. docs/feed.md has the rules."""
