"""Prints each figure beside its target, and remembers whether one was missed."""

missed: list[str] = []


def at_most(name: str, value: float, target: float, unit: str = "") -> None:
    verdict = "" if value <= target else ": MISSED"
    print(f"{name}: {value:.3g}{unit} (at most {target:.3g}{unit}){verdict}", flush=True)
    if verdict:
        missed.append(name)
