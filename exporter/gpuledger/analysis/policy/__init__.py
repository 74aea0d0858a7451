"""The policy on idle jobs, as functions of evidence. The hub, `hub enforce` and the replay all decide by these."""
