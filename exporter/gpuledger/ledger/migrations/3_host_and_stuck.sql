-- Parts of `busy`: probably stuck, slowed by heat, slowed by the power brake; and `busy` weighted by tensor activity.
ALTER TABLE holdings ADD COLUMN stuck INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holdings ADD COLUMN overheated INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holdings ADD COLUMN braked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holdings ADD COLUMN tensor_active INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holding_spans ADD COLUMN stuck INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holding_spans ADD COLUMN overheated INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holding_spans ADD COLUMN braked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE holding_spans ADD COLUMN tensor_active INTEGER NOT NULL DEFAULT 0;
ALTER TABLE users ADD COLUMN stuck INTEGER NOT NULL DEFAULT 0;
ALTER TABLE users ADD COLUMN overheated INTEGER NOT NULL DEFAULT 0;
ALTER TABLE users ADD COLUMN braked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE users ADD COLUMN tensor_active INTEGER NOT NULL DEFAULT 0;

-- How long the job has looked stuck on the device, once that counts.
ALTER TABLE holdings ADD COLUMN stuck_for INTEGER NOT NULL DEFAULT 0;

DROP TRIGGER holding_grew;
CREATE TRIGGER holding_grew AFTER UPDATE OF busy ON holdings
WHEN NEW.busy + NEW.idle + NEW.unmeasured > OLD.busy + OLD.idle + OLD.unmeasured
BEGIN
    INSERT INTO holding_spans VALUES (
        NEW.until, min(max(OLD.until, NEW.since), NEW.until), NEW.id,
        NEW.busy - OLD.busy, NEW.idle - OLD.idle, NEW.unmeasured - OLD.unmeasured, NEW.dormant - OLD.dormant,
        NEW.energy - OLD.energy, NEW.sm_active - OLD.sm_active, NEW.memory_active - OLD.memory_active,
        NEW.memory_bytes,
        NEW.stuck - OLD.stuck, NEW.overheated - OLD.overheated, NEW.braked - OLD.braked,
        NEW.tensor_active - OLD.tensor_active
    );
END;

-- The run's use of the host, as last read at `host_until`. NULL is "not measured".
ALTER TABLE jobs ADD COLUMN host_until REAL;
ALTER TABLE jobs ADD COLUMN cpu INTEGER;
ALTER TABLE jobs ADD COLUMN oom_kills INTEGER;
ALTER TABLE jobs ADD COLUMN read_bytes INTEGER;
ALTER TABLE jobs ADD COLUMN written_bytes INTEGER;
ALTER TABLE jobs ADD COLUMN cpu_pressure INTEGER;
ALTER TABLE jobs ADD COLUMN memory_pressure INTEGER;
ALTER TABLE jobs ADD COLUMN io_pressure INTEGER;
ALTER TABLE jobs ADD COLUMN blocked INTEGER;
ALTER TABLE jobs ADD COLUMN cores REAL;
ALTER TABLE jobs ADD COLUMN memory_bytes INTEGER;
ALTER TABLE jobs ADD COLUMN memory_peak_bytes INTEGER;
ALTER TABLE jobs ADD COLUMN memory_limit_bytes INTEGER;

-- What those counters gained, and the gauges at the end. A run's first span has no length: it holds the first reading.
CREATE TABLE host_spans (
    until REAL NOT NULL, since REAL NOT NULL, job INTEGER NOT NULL,
    cpu INTEGER, oom_kills INTEGER, read_bytes INTEGER, written_bytes INTEGER,
    cpu_pressure INTEGER, memory_pressure INTEGER, io_pressure INTEGER, blocked INTEGER,
    cores REAL, memory_bytes INTEGER, memory_peak_bytes INTEGER, memory_limit_bytes INTEGER
);
CREATE INDEX host_spans_by_time ON host_spans (until);

CREATE TRIGGER host_grew AFTER UPDATE OF cpu ON jobs
WHEN NEW.host_until IS NOT OLD.host_until
BEGIN
    INSERT INTO host_spans VALUES (
        NEW.host_until, min(ifnull(OLD.host_until, NEW.host_until), NEW.host_until), NEW.id,
        NEW.cpu - ifnull(OLD.cpu, 0), NEW.oom_kills - ifnull(OLD.oom_kills, 0),
        NEW.read_bytes - ifnull(OLD.read_bytes, 0), NEW.written_bytes - ifnull(OLD.written_bytes, 0),
        NEW.cpu_pressure - ifnull(OLD.cpu_pressure, 0), NEW.memory_pressure - ifnull(OLD.memory_pressure, 0),
        NEW.io_pressure - ifnull(OLD.io_pressure, 0), NEW.blocked - ifnull(OLD.blocked, 0),
        NEW.cores, NEW.memory_bytes, NEW.memory_peak_bytes, NEW.memory_limit_bytes
    );
END;
