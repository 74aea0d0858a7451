-- A requeued job has a row for each run. Its published counters are the sum of its last `run` rows.
ALTER TABLE jobs ADD COLUMN run INTEGER NOT NULL DEFAULT 1;

-- When the device last did work that may be the job's and is not seen as its kernels.
ALTER TABLE holdings ADD COLUMN other_work_at REAL;

-- These let a query for one user, one array or one week read only its own rows.
CREATE INDEX jobs_by_user ON jobs (user, ended);
CREATE INDEX jobs_by_array ON jobs (array_id) WHERE array_id > '';

-- A span is long only after downtime. These are the few that can reach far back into a period.
CREATE INDEX long_gpu_spans ON gpu_spans (until) WHERE until - since > 3600;
