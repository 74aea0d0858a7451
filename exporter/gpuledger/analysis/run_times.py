"""Predicts a run time on other devices from runs that did the same work."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from gpuledger.analysis import likeness, ratio_model
from gpuledger.analysis.likeness import Request, Work
from gpuledger.analysis.ratio_model import Estimate, Observation, RatioModel
from gpuledger.analysis.runs import Kind, Run

MIN_RUNS = 2
SLICE_MODELS = {
    4: RatioModel(-0.094, {"memory_activity": 0.324, "power": 0.449}, 0.111, (0.017, 0.561)),
    3: RatioModel(-0.219, {"power": 0.937}, 0.159, (0.0, 0.716)),
    2: RatioModel(-0.252, {"power": 1.595}, 0.278, (0.100, 1.353)),
    1: RatioModel(-0.149, {"power": 2.364}, 0.471, (0.211, 2.136)),
}
"""By sevenths of the card. Fitted to the measurements of Li et al., "MISO" (SoCC 2022), on an A100."""
MOST_APPLICATIONS = 40
"""In one fit, whose time is quadratic in them."""

Application = tuple[str, str]
"""A user, and the name of a program."""


class Prediction(NamedTuple):
    estimate: Estimate
    basis: str


class _Question(NamedTuple):
    """What a fit to other applications is for."""

    here: Kind
    there: Kind
    third: Kind | None
    known: frozenset[str]
    activity: float
    """A program that leaves its GPU waiting gains little from a faster one, whatever the others gain."""
    power: float | None
    """So does one whose kernels do not fill the card, which shows in its power."""


class PastRuns:
    """Runs by application, and those that show their speed by request and by work."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.of: dict[Application, list[Run]] = {}
        self.partitions: dict[Kind, Counter[str]] = defaultdict(Counter)
        self._works: dict[Application, dict[tuple[Kind, int], list[Work]]] = {}
        for run in runs:
            if run.app:
                self.of.setdefault((run.user, run.app), []).append(run)
            if run.partition:
                self.partitions[run.kind][run.partition] += 1

    def works(self, application: Application) -> dict[tuple[Kind, int], list[Work]]:
        """By the kind and the number of the GPUs at work."""
        if application not in self._works:
            requests: dict[tuple[Kind, int], list[Run]] = {}
            for run in self.of.get(application, ()):
                if run.shows_its_speed:
                    requests.setdefault((run.kind, run.gpus_at_work), []).append(run)
            self._works[application] = {request: likeness.by_peak(runs) for request, runs in requests.items()}
        return self._works[application]

    def alike(
        self, work: Work, kind: Kind, gpus: int, difference: Callable[[Work, Work], str | None] = likeness.difference
    ) -> Work | None:
        """The same work on that request."""
        there = self.works((work.runs[0].user, work.runs[0].app)).get((kind, gpus), ())
        return next((other for other in there if not difference(work, other)), None)


class RunTimes:
    def __init__(self, own: PastRuns, everyones: Callable[[], PastRuns]) -> None:
        """`everyones` is called only if the user's own runs do not answer."""
        self._own, self._read_everyones = own, everyones
        self._fits: dict[_Question, tuple[RatioModel, int] | None] = {}

    @cached_property
    def everyones(self) -> PastRuns:
        return self._read_everyones()

    def work_of(self, runs: Sequence[Run]) -> Work | None:
        """The runs' work, from all of its runs on their request. None if they are not one work."""
        if not likeness.are_one_work(runs):
            return None
        work = Work.of(runs)
        same_request = self._own.works((runs[0].user, runs[0].app)).get(work.request[:2], ())
        return next((other for other in same_request if likeness.takes_same_memory(work, other)), work)

    def predict(self, runs: Sequence[Run], here: Work | None, kind: Kind, gpus: int, share: float) -> Prediction | None:
        """As a ratio to the runs' own time. `here` is their work."""
        if not (found := self._evidence(runs, here, kind, gpus, share)):
            return None
        used = max(run.gpus_at_work for run in runs)
        requests = Request(runs[0].kind, used, runs[0].share), Request(kind, gpus, share)
        estimate = likeness.credible(*requests, found.estimate)
        return Prediction(estimate, found.basis) if estimate else None

    def _evidence(
        self, runs: Sequence[Run], here: Work | None, kind: Kind, gpus: int, share: float
    ) -> Prediction | None:
        run = runs[0]
        if here and (there := self._own.alike(here, kind, gpus)) and len(there.runs) >= MIN_RUNS:
            ratios = [seconds / here.seconds for seconds in likeness.lengths(there.runs)]
            return Prediction(
                Estimate(there.seconds / here.seconds, min(ratios), max(ratios)), f"its {len(there.runs)} runs there"
            )
        # That other programs run on both makers' GPUs does not show that this one does.
        if gpus != max(run.gpus_at_work for run in runs) or kind.is_amds != run.kind.is_amds:
            return None
        features = _features(runs)
        if kind.profile and Kind(kind.model) == run.kind:
            if "power" not in features or kind.is_amds:
                return None
            model = SLICE_MODELS[max(1, min(4, int(7 * share + 1e-6)))]
            return Prediction(model.estimate(features), "its power, and published MIG runs")
        # Rounded, so that many applications share a fit.
        activity = round(features.get("activity", 0), 1)
        power = round(features["power"], 1) if "power" in features else None
        for third, known in (*(self._thirds(here, kind) if here else ()), (None, {})):
            question = _Question(run.kind, kind, third, frozenset(features), activity, power)
            if fitted := self._fit(question):
                return Prediction(fitted[0].estimate(features | known), f"{fitted[1]} applications that ran on both")
        return None

    def doubt(self, runs: Sequence[Run], here: Work | None, kind: Kind, gpus: int) -> str | None:
        """Why the application's runs on that request were no use; None if it has none that might have been."""
        there = self._own.works((runs[0].user, runs[0].app)).get((kind, gpus))
        if not there:
            return None
        if not here:
            return "its runs take many different amounts of GPU memory"
        nearest = next((other for other in there if likeness.takes_same_memory(here, other)), there[0])
        return likeness.difference(here, nearest)

    def _thirds(self, here: Work, kind: Kind) -> Iterator[tuple[Kind, dict[str, float]]]:
        """The other kinds that did this work, each with its ratio as a feature."""
        for third, gpus in self._own.works((here.runs[0].user, here.runs[0].app)):
            is_another = gpus == here.request.gpus and third not in (kind, here.request.kind)
            if is_another and (there := self._own.alike(here, third, gpus)):
                yield third, {"third": math.log(there.seconds / here.seconds)}

    def _fit(self, question: _Question) -> tuple[RatioModel, int] | None:
        """With the number of applications behind it. Those with the most runs are taken."""
        if question not in self._fits:
            by_runs = sorted(self.everyones.of, key=lambda application: -len(self.everyones.of[application]))
            found = (self._sample(application, question) for application in by_runs)
            samples = list(islice(filter(None, found), MOST_APPLICATIONS))
            model = ratio_model.fit(samples)
            self._fits[question] = (model, len(samples)) if model else None
        return self._fits[question]

    def _sample(self, application: Application, question: _Question) -> Observation | None:
        """Pairs are not chosen by their ratio, which would make the fit's range too narrow."""
        past, third = self.everyones, question.third
        alike = partial(past.alike, difference=likeness.difference_in_use)
        for work in (work for works in past.works(application).values() for work in works):
            kind, gpus, _ = work.request
            if kind == question.here and likeness.has_same_activity(work.activity, question.activity):
                other, one_more = alike(work, question.there, gpus), third and alike(work, third, gpus)
                features = {name: value for name, value in _features(work.runs).items() if name in question.known}
                if other and (one_more or not third) and likeness.has_same_power(features.get("power"), question.power):
                    features |= {"third": math.log(one_more.seconds / work.seconds)} if one_more else {}
                    return Observation("/".join(application), features, other.seconds / work.seconds)
        return None


def _features(runs: Sequence[Run]) -> dict[str, float]:
    shared = set.intersection(*(set(run.features) for run in runs))
    return {name: fmean(run.features[name] for run in runs) for name in shared}
