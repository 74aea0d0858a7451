"""What needs a reset, a drain or a repair?"""

from gpuledger.devices.xid_catalogue import HARDWARE_XIDS

from dashboards.generator.boards import Board, board
from dashboards.generator.panels import HOURS, Column, Frame, figure, graph, listing, origin, words
from dashboards.generator.queries import CLUSTER, hours

_HARDWARE = f'xid=~"{"|".join(map(str, HARDWARE_XIDS))}"'
_RESET, _REBOOT, _REPAIR, _INSPECT = 2, 3, 4, 1
_ACTIONS = {
    _INSPECT: ("look into it", "yellow"),
    _RESET: ("drain and reset", "orange"),
    _REBOOT: ("drain and reboot", "red"),
    _REPAIR: ("drain and repair", "dark-red"),
}
_FAULTS = (
    ("row remapping failed", _REPAIR, "gpuledger_gpu_row_remap_failed{%s} == 1"),
    (
        "cannot be read",
        _REBOOT,
        "gpuledger_gpu_up{%s} == 0 unless on (cluster, instance) gpuledger_driver_released == 1",
    ),
    ("the driver asks for a reboot", _REBOOT, "gpuledger_gpu_recovery_action{%s} == 2"),
    ("the driver asks for a reset", _RESET, "gpuledger_gpu_recovery_action{%s} > 0 != 2"),
    ("uncorrectable memory error", _RESET, 'gpuledger_gpu_ecc_errors_since_reset{%s, kind="uncorrected"} > 0'),
    ("a row waits to be remapped", _RESET, "gpuledger_gpu_row_remap_pending{%s} == 1"),
    ("a page waits to be retired", _RESET, "gpuledger_gpu_page_retirement_pending{%s} == 1"),
    ("slowed by heat or power brake", _INSPECT, 'gpuledger_gpu_throttled{%s, reason!="power_cap"} == 1'),
    ("narrow PCIe link", _INSPECT, "gpuledger_gpu_pcie_link_width{%s} < gpuledger_gpu_pcie_link_max_width"),
    (
        "the exporter does not answer",
        _INSPECT,
        "up{%s} == 0 and ignoring (version) max_over_time(gpuledger_build_info[1d])",
    ),
    ("a collector fails", _INSPECT, "gpuledger_collector_success{%s} == 0"),
)


def _faults() -> str:
    rows = (
        f'label_replace({action} * group by (cluster, instance, gpu) ({test % CLUSTER}), "fault", "{fault}", "", "")'
        for fault, action, test in _FAULTS
    )
    return " or ".join(rows)


def _recent_xids(matchers: str) -> str:
    last = f"max_over_time(gpuledger_gpu_xid_last_timestamp_seconds{{{matchers}}}[$__range])"
    return f"(max by (cluster, instance, gpu, xid) ({last}) > time() - $__range_s)"


def build() -> Board:
    card = "cluster, instance, gpu"
    action = {"mappings": words(_ACTIONS), "custom.cellOptions": {"type": "color-text"}}
    hit = f"sum by ({card}, xid, jobid, user) (last_over_time(gpuledger_job_xid_errors_total{{{CLUSTER}}}[$__range]))"
    slowed = f"sum by (instance, gpu, reason) (increase(gpuledger_gpu_throttled_seconds_total{{{CLUSTER}}}[$__range]))"
    unread = hours("cluster:gpuledger_gpu_seconds:step1m", f'{CLUSTER}, state=~"unknown|unmeasured"')
    hardware = f"count({_recent_xids(f'{CLUSTER}, {_HARDWARE}')})"
    hottest = f"max(gpuledger_gpu_temperature_celsius{{{CLUSTER}}})"
    nodes = f"group by (cluster, instance, driver) (gpuledger_gpu_info{{{CLUSTER}}})"
    drivers = f"{nodes} * on (driver) group_left () count by (driver) ({nodes})"
    panels = [
        figure(
            Frame("Need attention", "Cards and nodes below.", 5), f"count(group by ({card}) ({_faults()})) or vector(0)"
        ),
        figure(Frame("Hardware Xids", "Cards and codes, in this range.", 5), f"{hardware} or vector(0)"),
        figure(Frame("GPU-hours not readable", "Unknown or unmeasured, in this range.", 6), unread),
        figure(Frame("Hottest GPU", "Now.", 5), hottest, "celsius"),
        origin(3),
        listing(
            Frame("What to do", "The runbook has the commands.", 24, 7),
            {"instance": "Node", "gpu": "GPU", "fault": "Fault"},
            [Column("Action", _faults(), action)],
            "All is well.",
        ),
        listing(
            Frame("Xids", "The driver's errors in this range. Many are an application's.", 12, 6),
            {"instance": "Node", "gpu": "GPU", "xid": "Xid"},
            [Column("Last seen", f"{_recent_xids(CLUSTER)} * 1000", {"unit": "dateTimeAsIso"})],
        ),
        listing(
            Frame("Jobs that were on the card", "When those Xids came.", 12, 6),
            {"instance": "Node", "gpu": "GPU", "xid": "Xid", "jobid": "Job", "user": "User"},
            [Column("Times", hit, HOURS)],
        ),
        listing(
            Frame("Time slowed", "power_cap is routine under load; the others are not.", 9, 7),
            {"instance": "Node", "gpu": "GPU", "reason": "Reason"},
            [Column("Time", f"topk(50, {slowed} > 0)", {"unit": "s"})],
        ),
        graph(Frame("Hottest GPU over time", "Of all selected.", 8, 7), {"Hottest": hottest}, "celsius"),
        listing(
            Frame("Drivers", "The nodes with the rarest versions.", 7, 7),
            {"instance": "Node", "driver": "Version"},
            [Column("Nodes with it", f"bottomk(20, {drivers})", HOURS)],
        ),
    ]
    return board("Health", str(__doc__), "24h", [], panels)
