"""The records that a Slurm would have of the simulated cluster. It is told only when the demo started."""

import json
import math
import os
import random
import time
from collections.abc import Collection, Iterator

from gpuledger.common.errors import Problem
from gpuledger.history.scheduler_records import FOREVER, Downtime, ScheduledRun, SchedulerNode
from gpuledger.simulate import cluster, schedule
from gpuledger.simulate.cluster import JobSlot, Node
from gpuledger.simulate.demo import last_look_before
from gpuledger.simulate.node import uid_of
from gpuledger.simulate.workloads import HOUR

FILE_NAME = "simulated-slurm.json"
_SHARE_THAT_QUEUES = {"a100": 0.3, "h100": 0.7, "mi300x": 0.1}
Window = tuple[int, int]


def note_start(directory: str, start: float) -> None:
    with open(os.path.join(directory, FILE_NAME), "w") as file:
        json.dump({"start": start}, file)


class SimulatedSlurm:
    def __init__(self, start: float) -> None:
        self._start = start

    @classmethod
    def of_demo(cls, directory: str) -> "SimulatedSlurm":
        try:
            with open(os.path.join(directory, FILE_NAME)) as file:
                return cls(float(json.load(file)["start"]))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise Problem(f"{directory} is not the --state-dir of a `gpuledger demo`") from error

    def name(self) -> str:
        return cluster.NAME

    def hidden(self) -> dict[str, str]:
        return {}

    def nodes(self) -> dict[str, SchedulerNode]:
        return {node.name: SchedulerNode(node.name, [node.partition], 64, [""]) for node in cluster.NODES}

    def coordinators(self) -> dict[str, list[str]]:
        return {"sim-llm": ["language"], "sim-protein": ["biology"], "sim-vision": ["vision"]}

    def runs(self, window: Window) -> Iterator[ScheduledRun]:
        places: dict[int, list[tuple[Node, JobSlot]]] = {}
        for node in cluster.NODES:
            for slot in node.lanes:
                places.setdefault(slot.number, []).append((node, slot))
        for own in places.values():
            first, last = ((edge - self._start) / own[0][1].period for edge in window)
            for period in range(math.floor(first), math.ceil(last) + 2):
                run = self._record(own, period)
                if run and (run.eligible or 0) <= window[1] and (run.end or FOREVER) >= window[0]:
                    yield run

    def runs_of(self, jobids: Collection[str]) -> Iterator[ScheduledRun]:
        now = int(time.time())
        return (run for run in self.runs((now - round(14 * 24 * HOUR), now)) if run.jobid in jobids)

    def _record(self, places: list[tuple[Node, JobSlot]], period: int) -> ScheduledRun | None:
        (node, slot), now = places[0], time.time()
        if not (run := schedule.run_of(slot, node.model, period)) or run.template.scheduler != "slurm":
            return None
        chance, template = random.Random(f"wait {run.id}"), run.template
        wait = chance.uniform(0.05, 0.5) * slot.period if chance.random() < _SHARE_THAT_QUEUES[node.partition] else 2
        start, end = (round(self._start + last_look_before(run.start + seconds)) for seconds in (0, run.length))
        eligible = start - round(wait)
        ending = ("OUT_OF_MEMORY", "0:125") if template.host.leaks else ("COMPLETED", "0:0")
        return ScheduledRun(
            *(str(run.id), "", template.user, uid_of(template.user), template.account, node.partition, "normal"),
            submit=eligible,
            eligible=eligible,
            start=start if start <= now else None,
            end=end if end <= now else None,
            time_limit=round(slot.period),
            state=ending[0] if end <= now else "RUNNING" if start <= now else "PENDING",
            exit_code=ending[1] if end <= now else "0:0",
            gpus=len(slot.gpus) * len(places),
            nodes=",".join(each.name for each, _ in places) if start <= now else "",
        )

    def events(self, window: Window) -> Iterator[Downtime]:
        return self._downtime(window, is_reservation=False)

    def reservations(self, window: Window, nodes: dict[str, SchedulerNode]) -> Iterator[Downtime]:
        return self._downtime(window, is_reservation=True)

    def _downtime(self, window: Window, is_reservation: bool) -> Iterator[Downtime]:
        for node in cluster.NODES:
            for slot in node.lanes:
                for pause in (pause for pause in slot.pauses if pause.is_reservation == is_reservation):
                    since, until = (round(self._start + (pause.period + half) * slot.period) for half in (-0.5, 0.5))
                    if since < window[1] and until > window[0]:
                        yield Downtime(node.name, since, until, pause.reason)
