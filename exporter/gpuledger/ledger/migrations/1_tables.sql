-- The tables of ledger.db. Durations are microseconds, energy is millijoules, times are Unix seconds.
-- docs/ledger.md explains how the tables work together.

CREATE TABLE node (id INTEGER PRIMARY KEY CHECK (id = 1), name TEXT NOT NULL, simulated INTEGER NOT NULL);

-- The record of the last interval: JSON with the counters that are ahead of the tables below.
CREATE TABLE live (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);

CREATE TABLE gpus (
    id INTEGER PRIMARY KEY, uuid TEXT NOT NULL, model TEXT NOT NULL, card TEXT NOT NULL,
    boot TEXT NOT NULL, first_seen REAL NOT NULL, retired INTEGER NOT NULL, until REAL NOT NULL,
    busy INTEGER NOT NULL DEFAULT 0, idle INTEGER NOT NULL DEFAULT 0, unmeasured INTEGER NOT NULL DEFAULT 0,
    stray INTEGER NOT NULL DEFAULT 0, free INTEGER NOT NULL DEFAULT 0, unknown INTEGER NOT NULL DEFAULT 0,
    energy INTEGER, counter INTEGER, counter_age INTEGER NOT NULL DEFAULT 0
);

-- Both are JSON: the driver's error counters as carried over its reloads, and the Xids by code.
CREATE TABLE health (id INTEGER PRIMARY KEY, uuid TEXT NOT NULL UNIQUE, tallies TEXT NOT NULL, xids TEXT NOT NULL);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, jobid TEXT NOT NULL, uid INTEGER NOT NULL, user TEXT NOT NULL,
    scheduler TEXT NOT NULL, account TEXT NOT NULL, partition TEXT NOT NULL, account_source TEXT NOT NULL,
    app TEXT NOT NULL, array_id TEXT NOT NULL, started REAL NOT NULL, ended REAL, xids TEXT NOT NULL
);
CREATE INDEX jobs_by_jobid ON jobs (jobid);
CREATE INDEX jobs_by_end ON jobs (ended);

CREATE TABLE holdings (
    id INTEGER PRIMARY KEY, job INTEGER NOT NULL, gpu INTEGER NOT NULL, mig TEXT NOT NULL,
    share REAL NOT NULL, source TEXT NOT NULL, held INTEGER NOT NULL, since REAL NOT NULL, until REAL NOT NULL,
    busy INTEGER NOT NULL DEFAULT 0, idle INTEGER NOT NULL DEFAULT 0, unmeasured INTEGER NOT NULL DEFAULT 0,
    dormant INTEGER NOT NULL DEFAULT 0, energy INTEGER NOT NULL DEFAULT 0,
    sm_active INTEGER NOT NULL DEFAULT 0, memory_active INTEGER NOT NULL DEFAULT 0,
    quiet INTEGER NOT NULL DEFAULT 0, pid INTEGER, memory_bytes INTEGER, memory_peak_bytes INTEGER
);
CREATE INDEX holdings_by_job ON holdings (job);

CREATE TABLE users (
    id INTEGER PRIMARY KEY, user TEXT NOT NULL, account TEXT NOT NULL, partition TEXT NOT NULL,
    model TEXT NOT NULL, first_seen REAL NOT NULL, until REAL NOT NULL,
    busy INTEGER NOT NULL DEFAULT 0, idle INTEGER NOT NULL DEFAULT 0, unmeasured INTEGER NOT NULL DEFAULT 0,
    dormant INTEGER NOT NULL DEFAULT 0, energy INTEGER NOT NULL DEFAULT 0,
    sm_active INTEGER NOT NULL DEFAULT 0, memory_active INTEGER NOT NULL DEFAULT 0
);

-- History: whenever a total grows, the growth is kept with the stretch of time that it belongs to.
CREATE TABLE gpu_spans (
    until REAL NOT NULL, since REAL NOT NULL, gpu INTEGER NOT NULL,
    busy INTEGER NOT NULL, idle INTEGER NOT NULL, unmeasured INTEGER NOT NULL,
    stray INTEGER NOT NULL, free INTEGER NOT NULL, unknown INTEGER NOT NULL, energy INTEGER
);
CREATE INDEX gpu_spans_by_time ON gpu_spans (until);

CREATE TRIGGER gpu_grew AFTER UPDATE OF busy ON gpus
WHEN NEW.busy + NEW.idle + NEW.unmeasured + NEW.stray + NEW.free + NEW.unknown
    > OLD.busy + OLD.idle + OLD.unmeasured + OLD.stray + OLD.free + OLD.unknown
BEGIN
    INSERT INTO gpu_spans VALUES (
        NEW.until, min(OLD.until, NEW.until), NEW.id,
        NEW.busy - OLD.busy, NEW.idle - OLD.idle, NEW.unmeasured - OLD.unmeasured,
        NEW.stray - OLD.stray, NEW.free - OLD.free, NEW.unknown - OLD.unknown,
        NEW.energy - ifnull(OLD.energy, 0)
    );
END;

CREATE TABLE holding_spans (
    until REAL NOT NULL, since REAL NOT NULL, holding INTEGER NOT NULL,
    busy INTEGER NOT NULL, idle INTEGER NOT NULL, unmeasured INTEGER NOT NULL, dormant INTEGER NOT NULL,
    energy INTEGER NOT NULL, sm_active INTEGER NOT NULL, memory_active INTEGER NOT NULL, memory_bytes INTEGER
);
CREATE INDEX holding_spans_by_time ON holding_spans (until);

CREATE TRIGGER holding_grew AFTER UPDATE OF busy ON holdings
WHEN NEW.busy + NEW.idle + NEW.unmeasured > OLD.busy + OLD.idle + OLD.unmeasured
BEGIN
    INSERT INTO holding_spans VALUES (
        NEW.until, min(max(OLD.until, NEW.since), NEW.until), NEW.id,
        NEW.busy - OLD.busy, NEW.idle - OLD.idle, NEW.unmeasured - OLD.unmeasured, NEW.dormant - OLD.dormant,
        NEW.energy - OLD.energy, NEW.sm_active - OLD.sm_active, NEW.memory_active - OLD.memory_active,
        NEW.memory_bytes
    );
END;
