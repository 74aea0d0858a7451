"""What idle, stuck, exempt and wasted mean.

Each module has its idea as Python, for the daemon, the commands and the digest, and beside it as PromQL, for the
generated rules. Change both together: a test holds them to the same answers.
"""
