"""A report in sentences, for the page and the terminal alike."""

from collections.abc import Mapping
from typing import Any

from gpuledger.common import units
from gpuledger.common.text import counted, listed
from gpuledger.documents.report_columns import HEADINGS, amounts_like, capacity_sentence, waste_name
from gpuledger.history.visibility import Visible

Report = Mapping[str, Any]
_NAMED_AT_MOST = 3
_DORMANT = "lay dormant: a job had the GPU, and had long run nothing on it."
_STUCK = "were probably stuck: the GPU was busy, but had long drawn little power and moved no memory."


def share(part: float, whole: float) -> str:
    """Something is never written as 0%."""
    return "under 1%" if 0 < part < 0.005 * whole else units.percent(part / whole if whole else None)


def held_shares(row: Report) -> dict[str, str]:
    """Of the allocated time: busy, idle, and unmeasured if any is. They add up to 100%."""
    states = ("busy", "idle", *(["unmeasured"] if row["unmeasured_hours"] else []))
    return units.percents({state: row[f"{state}_hours"] for state in states})


def summary(report: Report) -> dict[str, str]:
    """How much was used, how much was wasted and by whom, and which way that is going."""
    told = {"Use": _use(report), "Waste": _waste(report), "Change": change(report) or report["no_comparison"]}
    return {subject: text for subject, text in told.items() if text}


def _use(report: Report) -> str:
    total, gpus = report["total"], report["selection"] or report["capacity"]
    whose = "these" if report["selection"] else "the whole cluster's" if report["filters"] else "the cluster's"
    heard = gpus["gpus"] - gpus["silent_gpus"]
    count = f"{heard:,} of {whose} {gpus['gpus']:,} GPUs" if gpus["silent_gpus"] else f"{whose} {heard:,} GPUs"
    offered = "what is on record for" if gpus["unrecorded_hours"] or gpus["silent_gpus"] else "the time of"
    installed = gpus["installed_hours"]
    shares = {state: f"{part} {state}" for state, part in held_shares(total).items()}
    if total["stuck_hours"]:
        shares["busy"] += f" (with {share(total['stuck_hours'], total['allocated_hours'])} that was stuck)"
    parts = listed(list(shares.values()))
    sentence = (
        f"{'These jobs' if report['filters'] else 'Jobs'} held {units.amount(total['allocated_hours'])} GPU-hours, "
        f"{share(total['allocated_hours'], installed)} of {offered} {count if gpus['gpus'] > 1 else 'one GPU'}. "
        f"That time was {parts}."
    )
    if gpus["observed_share"] < 0.99:
        silent = listed(sorted({node["node"] for node in report["silent_nodes"]}))
        sentence += f" Only {units.share_at_least(gpus['observed_share'])} of the period was observed"
        sentence += f", and none of it on {silent}." if silent else "."
    return sentence


def _waste(report: Report) -> str:
    total = report["total"]
    waste, held = total["wasted_hours"], total["allocated_hours"]
    if total["efficiency"] is None:
        return "None of that time was measured, so nobody can tell how much of it was wasted."
    if not waste:
        measured = " in the time that was measured" if total["unmeasured_hours"] else ""
        return f"No GPU lay dormant{measured}, that is, held and unused for a long spell."
    write = amounts_like([held])
    sentence = f"{write(waste)} GPU-hours, {share(waste, held)} of those held, "
    if total["dormant_hours"] and total["stuck_hours"]:
        sentence += f"were wasted. {write(total['dormant_hours'])} {_DORMANT} {write(total['stuck_hours'])} {_STUCK}"
    else:
        sentence += _STUCK if total["stuck_hours"] else _DORMANT
    if total.get("wasted_cost") is not None:
        subject = "the two together cost" if total["dormant_hours"] and total["stuck_hours"] else "that is"
        sentence += f" At {_price(report)}, {subject} {units.amount(total['wasted_cost'])} {report['currency']}."
    return sentence + (_whose(report["charts"]["user"], waste) if report["users"] > 1 else "")


def _whose(worst_first: list[Report], waste: float) -> str:
    """The fewest users that have most of it."""
    names, hours = [], 0.0
    for row in worst_first[:_NAMED_AT_MOST]:
        if hours <= waste * 2 / 3 and row["wasted_hours"]:
            names.append(row["user"])
            hours += row["wasted_hours"]
    return f" The jobs of {listed(names)} account for {share(hours, waste)} of it."


def change(report: Report) -> str | None:
    """Hours are by the observed day, since the two periods need not be as long, or as well observed."""
    if not (earlier := report["earlier"]):
        return None
    total = report["total"]
    efficiency = _went(units.percent(total["previous_efficiency"]), units.percent(total["efficiency"]))
    allocated = (
        total["previous_allocated_hours"] / earlier["observed_days"],
        total["allocated_hours"] / report["observed_days"],
    )
    waste = total["previous_wasted_hours_per_day"], total["wasted_hours_per_day"]
    write = amounts_like(allocated)
    return (
        f"Against the period before, efficiency {efficiency}. "
        f"{waste_name(report).capitalize()} GPU-hours a day {_went(*map(write, waste))}, "
        f"and allocated ones {_went(*map(write, allocated))}."
    )


def _went(before: str, now: str) -> str:
    return f"stayed at {now}" if before == now else f"went from {before} to {now}"


def _price(report: Report) -> str:
    if report["prices"] or report["rates"]["price_per_gpu_hour"] is None:
        return "the site's prices"
    return f"{_rate(report['rates']['price_per_gpu_hour'])} {report['currency']} per GPU-hour"


def _rate(value: float) -> str:
    return f"{value:,.2f}" if round(value, 2) == value else f"{value:,.10g}"


def rates(report: Report) -> str | None:
    given, told = report["rates"], []
    if given["price_per_gpu_hour"] is not None and not report["prices"]:
        told.append(_price(report))
    if given["price_per_kwh"] is not None:
        told.append(f"{_rate(given['price_per_kwh'])} {report['currency']} per kWh")
    if given["co2_kg_per_kwh"] is not None:
        told.append(f"{_rate(given['co2_kg_per_kwh'])} kg of CO2 per kWh")
    sentences = [f"The {'rate is' if len(told) == 1 else 'rates are'} {listed(told)}."] if told else []
    if report["prices"]:
        fallback = given["price_per_gpu_hour"]
        otherwise = "" if fallback is None else f", and {_rate(fallback)} per GPU-hour where none applies"
        sentences.insert(0, f"Costs are in {report['currency']}, at the prices in site.yml{otherwise}.")
    if "cost" in report["total"] and not report["charge_faulty_gpus"]:
        sentences.append("A job's time on a GPU that had a hardware fault costs nothing.")
    return " ".join(sentences) or None


def cut(report: Report) -> str | None:
    """If the table is."""
    if not report["rows_left_out"]:
        return None
    shown, by = len(report["rows"]), report["by"]
    everything = counted(
        shown + report["rows_left_out"], "GPU model" if by == "model" else HEADINGS.get(by, "row").lower()
    )
    which = f"first {shown:,}" if "month" in by else f"{shown:,} most {worst(report)}"
    return f"Shown: the {which} of {everything}. The total is of all, and --limit shows more."


def grouping(report: Report) -> str:
    return listed(["application" if key == "app" else key for key in report["by"].split(",")])


def worst(report: Report) -> str:
    """What the first rows are the most."""
    return "wasteful" if report["total"]["stuck_hours"] else "dormant"


def filters(report: Report) -> str:
    return "; ".join(
        Visible(**report["visible"]).described()
        if field == "visible_to"
        else f"{field} {listed([value or '(none)' for value in values], 'or')}"
        for field, values in report["filters"].items()
    )


def capacities(report: Report) -> list[str]:
    """The chosen GPUs, if a filter chooses any, and then all."""
    capacity, selection = report["capacity"], report["selection"]
    if not report["filters"]:
        return [capacity_sentence(capacity)]
    whole = capacity_sentence(capacity, f"The whole cluster's {counted(capacity['gpus'], 'GPU')}, with all jobs")
    if not selection:
        return [whole]
    chosen = "of the nodes on which the partition ran" if "partition" in report["filters"] else "chosen"
    return [capacity_sentence(selection, f"The {counted(selection['gpus'], 'GPU')} {chosen}, with all jobs"), whole]
