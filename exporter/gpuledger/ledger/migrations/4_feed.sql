-- The sum of the card's six states at the span's end. It places a span in its account whatever the wall clock does,
-- so the hub can tell by it which seconds it already has.
ALTER TABLE gpu_spans ADD COLUMN total INTEGER;

DROP TRIGGER gpu_grew;
CREATE TRIGGER gpu_grew AFTER UPDATE OF busy ON gpus
WHEN NEW.busy + NEW.idle + NEW.unmeasured + NEW.stray + NEW.free + NEW.unknown
    > OLD.busy + OLD.idle + OLD.unmeasured + OLD.stray + OLD.free + OLD.unknown
BEGIN
    INSERT INTO gpu_spans VALUES (
        NEW.until, min(OLD.until, NEW.until), NEW.id,
        NEW.busy - OLD.busy, NEW.idle - OLD.idle, NEW.unmeasured - OLD.unmeasured,
        NEW.stray - OLD.stray, NEW.free - OLD.free, NEW.unknown - OLD.unknown,
        NEW.energy - ifnull(OLD.energy, 0),
        NEW.busy + NEW.idle + NEW.unmeasured + NEW.stray + NEW.free + NEW.unknown
    );
END;

-- The oldest spans may have passed the retention, so this counts back from the newest.
CREATE TEMP TABLE totals (span INTEGER PRIMARY KEY, total INTEGER);
INSERT INTO totals
SELECT s.rowid, g.busy + g.idle + g.unmeasured + g.stray + g.free + g.unknown - ifnull(
    sum(s.busy + s.idle + s.unmeasured + s.stray + s.free + s.unknown)
    OVER (PARTITION BY s.gpu ORDER BY s.rowid DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0)
FROM gpu_spans s JOIN gpus g ON g.id = s.gpu;
UPDATE gpu_spans SET total = (SELECT total FROM totals WHERE span = gpu_spans.rowid);
DROP TABLE totals;
