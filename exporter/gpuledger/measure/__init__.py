"""`gpuledger measure`: one program's run, through the ledger and the analysis of `job`."""
