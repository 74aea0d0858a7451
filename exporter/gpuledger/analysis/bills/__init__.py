"""What each account owes for a month."""
