"""What needs a reset, a drain or a repair?"""

from typing import Any

from dashboards.generator import xids
from dashboards.generator.boards import Board, board
from dashboards.generator.completeness import REPORTING, readings, recorded, silent_nodes
from dashboards.generator.panels import Frame, figure, graph
from dashboards.generator.queries import CARD, CLUSTER, NODE, counted, hours, labelled, last, or_else, rewritten
from dashboards.generator.styles import COLOURED_TEXT, DATE, DURATION, NOTHING, WHOLE, levels, words
from dashboards.generator.tables import Column, listing, styled

_LIVE = f"gpuledger_build_info{{{CLUSTER}}}"
_READ_NOW = f"gpuledger_gpu_up{{{CLUSTER}}} == 1"
_READ_IN_RANGE = f"{_READ_NOW} or last_over_time({REPORTING}{{{CLUSTER}}}[$__range])"
_MOST_ROWS = 50
_INSPECT, _RESET, _REBOOT, _REPAIR = range(1, 5)
_ACTIONS = {
    NOTHING: ("nothing", "text"),
    _INSPECT: ("look into it", "yellow"),
    _RESET: ("drain and reset", "orange"),
    _REBOOT: ("drain and reboot", "red"),
    _REPAIR: ("drain and repair", "dark-red"),
}
_UNCORRECTED = 'gpuledger_gpu_ecc_errors_since_reset{%s, kind="uncorrected"} > 0'
_AMDS = f'on ({NODE}, uuid) gpuledger_gpu_info{{vendor="amd"}}'
_FAULTS = (
    ("row remapping failed", _REPAIR, "gpuledger_gpu_row_remap_failed{%s} == 1"),
    ("cannot be read", _REBOOT, f"gpuledger_gpu_up{{%s}} == 0 unless on ({NODE}) gpuledger_driver_released == 1"),
    ("the driver asks for a reboot", _REBOOT, "gpuledger_gpu_recovery_action{%s} %% 5 == 2"),  # 2 and 7
    ("the driver asks for a reset", _RESET, "gpuledger_gpu_recovery_action{%s} > 0 != 2 != 7"),
    ("uncorrectable error", _REBOOT, f"{_UNCORRECTED} and {_AMDS}"),
    ("uncorrectable memory error", _RESET, f"{_UNCORRECTED} unless {_AMDS}"),
    ("a row waits to be remapped", _RESET, "gpuledger_gpu_row_remap_pending{%s} == 1"),
    ("a page waits to be retired", _RESET, "gpuledger_gpu_page_retirement_pending{%s} == 1"),
    (
        "a recent hardware Xid",
        _INSPECT,
        f"gpuledger_gpu_xid_last_timestamp_seconds{{%s, xid=~{xids.HARDWARE}}} > time() - $xid_seconds",
    ),
    ("slowed by heat or power brake", _INSPECT, 'gpuledger_gpu_throttled{%s, reason!="power_cap"} == 1'),
    ("narrow PCIe link", _INSPECT, "gpuledger_gpu_pcie_link_width{%s} < gpuledger_gpu_pcie_link_max_width"),
    (
        "fewer GPUs than in the last 6 hours",
        _INSPECT,
        "max_over_time(instance:gpuledger_gpus:count{%s}[6h]) > count without (gpu, uuid) (gpuledger_gpu_up)",
    ),
    ("the exporter does not answer", _INSPECT, silent_nodes("%s")),
    ("a collector fails", _INSPECT, "gpuledger_collector_success{%s} == 0"),
    ("released, so not measured", _INSPECT, "gpuledger_driver_released{%s} == 1"),
)


def _faults() -> str:
    return " or ".join(
        labelled(f"{action} * group by ({CARD}) ({test % CLUSTER})", "fault", fault) for fault, action, test in _FAULTS
    )


def _recent_xids(matchers: str) -> str:
    return f"(max by ({CARD}, xid) ({last('gpu_xid_last_timestamp_seconds', matchers)}) > time() - $__range_s)"


def _xid_tables() -> list[Any]:
    recent = _recent_xids(CLUSTER)
    ever = f"max by ({CARD}, xid) ({last('gpu_xid_errors_total', CLUSTER)}) and {recent}"
    hit = f"sum by ({CARD}, xid, jobid, user) ({last('job_xid_errors_total', CLUSTER)}) and on ({CARD}, xid) {recent}"
    card = {"instance": "Node", "gpu": "GPU", "xid": "Xid"}
    tables = (
        listing(
            Frame("Xids", "The driver's errors in this range. Those in red are the hardware's.", 12, 6),
            card,
            [
                Column("Last seen", or_else(f"{recent} * 1000", "xid", "none heard", _READ_IN_RANGE), DATE),
                Column("Times ever", ever, WHOLE),
            ],
        ),
        listing(
            Frame("Jobs that were on the card", "When those Xids came.", 12, 6),
            card | {"jobid": "Job", "user": "User"},
            [Column("Times", or_else(hit, "xid", "none heard during a job", _READ_IN_RANGE), WHOLE)],
        ),
    )
    return [styled(table, "Xid", xids.style()) for table in tables]


def _slowed() -> Any:
    counter = f"gpuledger_gpu_throttled_seconds_total{{{CLUSTER}}}"
    seconds = f"sum by ({CARD}, reason) (increase({counter}[$__range]))"
    worst = f"topk by (reason) (10, {seconds} > 0)"
    about = "The 10 cards that each reason slowed for longest. power_cap is routine under load; the others are not."
    return listing(
        Frame("Time slowed", about, 12, 7),
        {"instance": "Node", "gpu": "GPU", "reason": "Reason"},
        [Column("Time", or_else(worst, "reason", "none was slowed", counter), DURATION)],
    )


def _wear() -> Any:
    counts = {
        "$1 memory errors": "ecc_errors_total",
        "rows remapped ($1)": "remapped_rows",
        "pages retired ($1)": "retired_pages",
        "PCIe packets sent again": "pcie_replays_total",
    }
    every = " or ".join(
        rewritten(f"max by ({CARD}, kind) (gpuledger_gpu_{name}{{{CLUSTER}}})", "kind", "(.*)", text)
        for text, name in counts.items()
    )
    rows = or_else(f"topk by (kind) (10, ({every}) > 0)", "kind", "none counted", every)
    frame = Frame("Errors in the cards' lives", "The 10 cards with the most of each kind.", 12, 7)
    return listing(frame, {"instance": "Node", "gpu": "GPU", "kind": "Error"}, [Column("Count", rows, WHOLE)])


def _software() -> list[Any]:
    cards = f"gpuledger_gpu_info{{{CLUSTER}}}"
    nodes = f"group by ({NODE}, driver) ({cards})"
    versions = f"count by (driver) ({nodes})"
    # Each maker's are compared among themselves. Of versions that are as common as each other, none is singled out.
    makers = (f'gpuledger_gpu_info{{{CLUSTER}, vendor{relation}"amd"}}' for relation in ("=", "!="))
    counts = (f"count by (driver) (group by ({NODE}, driver) ({own}))" for own in makers)
    rarer = " or ".join(f"{count} < scalar(max({count}))" for count in counts)
    rare = f"bottomk({_MOST_ROWS}, {nodes} * on (driver) group_left () ({rarer}))"
    blind = f"count by (kind) (gpuledger_blind_spot_info{{{CLUSTER}}})"
    return [
        listing(
            Frame("Drivers", "On the nodes that answer.", 6, 6),
            {"driver": "Version"},
            [Column("Nodes", versions, WHOLE), Column("GPUs", f"count by (driver) ({cards})", WHOLE)],
        ),
        listing(
            Frame("Nodes with a rarer driver", f"Up to {_MOST_ROWS}, from the rarest version on.", 7, 6),
            {"instance": "Node", "driver": "Version"},
            [Column("Nodes with it", or_else(rare, "driver", "none is rarer", cards), WHOLE)],
        ),
        listing(
            Frame("Exporters", "The versions of gpuledger.", 5, 6),
            {"version": "Version"},
            [Column("Nodes", f"count by (version) ({_LIVE})", WHOLE)],
        ),
        listing(
            Frame("Blind spots", "What the daemons cannot see. `gpuledger doctor` on a node says why.", 6, 6),
            {"kind": "Kind"},
            [Column("Nodes", or_else(blind, "kind", "none", _LIVE), WHOLE)],
        ),
    ]


def build() -> Board:
    alarming = WHOLE | levels("text", (1, "red"))
    unread = hours("cluster:gpuledger_gpu_seconds:step1m", f'{CLUSTER}, state=~"unknown|unmeasured"')
    hardware = counted(_recent_xids(f"{CLUSTER}, xid=~{xids.HARDWARE}"), _READ_IN_RANGE)
    hottest = f"max(gpuledger_gpu_temperature_celsius{{{CLUSTER}}})"
    faults = or_else(_faults(), "fault", "none found", _READ_NOW)
    panels = [
        readings(),
        figure(
            Frame("Need attention", "The cards and nodes below."),
            counted(f"group by ({CARD}) ({_faults()})", _READ_NOW),
            alarming,
        ),
        figure(Frame("Hardware Xids", "Cards and codes, in this range."), hardware, alarming),
        figure(Frame("Hottest GPU", "Now."), hottest, {"unit": "celsius", "decimals": 0}),
        figure(Frame("GPU-hours not readable", "Unknown or unmeasured, on nodes that answered in this range."), unread),
        recorded(),
        listing(
            Frame("What to do", "The runbook has the commands.", 24, 7),
            {"instance": "Node", "gpu": "GPU", "fault": "Fault"},
            [
                Column(
                    "Action", faults, words(_ACTIONS) | COLOURED_TEXT | {"custom.align": "left", "custom.minWidth": 130}
                )
            ],
        ),
        *_xid_tables(),
        _slowed(),
        _wear(),
        *_software(),
        graph(Frame("Hottest GPU over time", "Of all selected.", 24, 6), {"Hottest": hottest}, "celsius"),
    ]
    return board("Health", str(__doc__), "24h", [], panels)
