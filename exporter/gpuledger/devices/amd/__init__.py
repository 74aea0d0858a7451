"""AMD's cards, read from sysfs alone. No library is loaded, and /dev/kfd is never opened."""
