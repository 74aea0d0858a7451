"""The daemon's config file, site.yml, and the key for pseudonyms."""
