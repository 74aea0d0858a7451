-- Lets a query for one user, one array or one week read only its own rows.

CREATE INDEX jobs_by_user ON jobs (user, ended);
CREATE INDEX jobs_by_array ON jobs (array_id) WHERE array_id > '';

-- A span is long only after downtime. These are the few that can reach far back into a period.
CREATE INDEX long_gpu_spans ON gpu_spans (until) WHERE until - since > 3600;
