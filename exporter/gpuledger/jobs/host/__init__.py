"""What a job does on the host: its processor time, memory, storage traffic and stalls."""
