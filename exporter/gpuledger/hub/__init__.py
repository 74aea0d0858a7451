"""The site's one record: it pulls the nodes' feeds into a database, and answers from there."""
