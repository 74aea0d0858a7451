"""Why a job lost GPU time: the likeliest cause first, with its evidence, its cost and what to try."""
