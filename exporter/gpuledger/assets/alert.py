"""An alert, as a Prometheus rule and as an entry of the runbook."""

from typing import Any, NamedTuple

NODE, GPU, JOB, USER = "<node>", "<gpu>", "<job>", "<user>"
_TEMPLATES = {
    NODE: '{{ reReplaceAll ":[0-9]+$" "" $labels.instance }}',
    GPU: "{{ $labels.gpu }}",
    JOB: "{{ $labels.jobid }}",
    USER: "{{ $labels.user }}",
}
ITS_CLUSTER = " --cluster=<cluster>"
"""A flag that is left out where the alert has no such label."""


def _shell_word(value: str) -> str:
    return "{{ reReplaceAll `[^\\w.:@/+-]` `\\$0` " + value + " }}"


_IN_COMMANDS = {
    JOB: _shell_word("$labels.jobid"),
    USER: _shell_word("$labels.user"),
    ITS_CLUSTER: "{{ with $labels.cluster }} --cluster=" + _shell_word(".") + "{{ end }}",
}
_PAGE = (
    "{{ if $labels.jobid }}/jobs/{{ $labels.jobid | urlquery }}?user={{ $labels.user | urlquery }}"
    "{{ else if $labels.user }}/users/{{ $labels.user | urlquery }}{{ else }}/nodes{{ end }}"
)
"""The portal's page for what the alert is about."""
_IF_AMD = (
    '{{ if printf `gpuledger_gpu_info{vendor="amd", instance=%q, uuid=~%q}` $labels.instance (or $labels.uuid ".*")'
    " | query }}"
)


def _filled(text: str, templates: dict[str, str]) -> str:
    for placeholder, template in templates.items():
        text = text.replace(placeholder, template)
    return text


class Alert(NamedTuple):
    """Its texts may hold the placeholders above."""

    name: str
    severity: str
    expr: str
    hold: float
    summary: str
    evidence: str
    advice: str
    command: str
    labels: tuple[tuple[str, str], ...] = ()
    """They tell apart two rules of one name."""
    amd_command: str = ""

    def as_rule(self, category: str, runbook_url: str, hub_url: str = "") -> dict[str, Any]:
        command = (
            f"{_IF_AMD}{self.amd_command}{{{{ else }}}}{self.command}{{{{ end }}}}"
            if self.amd_command
            else self.command
        )
        annotations = {
            "description": _filled(self.evidence, _TEMPLATES),
            "advice": _filled(self.advice, _TEMPLATES),
            "command": _filled(command, _TEMPLATES | _IN_COMMANDS),
        }
        if hub_url:
            annotations["portal_url"] = hub_url.rstrip("/") + _PAGE
        link = f"{runbook_url}#{self.name.lower()}"
        return {
            "alert": self.name,
            "expr": self.expr,
            "for": f"{self.hold:.0f}s",
            "labels": {"severity": self.severity, "category": category, **dict(self.labels)},
            "annotations": {"summary": self.summary, **annotations, "runbook_url": link},
        }

    def as_runbook_entry(self) -> str:
        on_amd = f"\nOr, for an AMD GPU:\n\n    {self.amd_command}\n" if self.amd_command else ""
        return f"{self.summary} Severity: {self.severity}.\n\n{self.advice}\n\n    {self.command}\n{on_amd}"
