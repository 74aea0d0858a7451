"""The subcommands of `gpuledger hub` for tokens."""

import argparse

from gpuledger.cli import printing
from gpuledger.cli.hub_admin import opened, user_named
from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import counted
from gpuledger.common.units import Column
from gpuledger.hub import tokens
from gpuledger.inputs.times import Clock
from gpuledger.ledger.accounts import SECOND

_COLUMNS = (
    *(Column(key, heading) for key, heading in (("id", "ID"), ("user", "User"), ("kind", "Kind"), ("name", "Name"))),
    Column("admin", "Admin", lambda is_admin: "yes" if is_admin else ""),
    *(Column(key, key.capitalize()) for key in ("made", "ends")),
)


def run_token(options: argparse.Namespace) -> None:
    if not tokens.is_a_name(user := user_named(options)):
        raise UsageError(f"USER must be one user's name, not {user!r:.80}")
    if not options.name.isprintable() or len(options.name) > 100:
        raise UsageError("--name must be one line of at most 100 characters")
    caller, lifetime = tokens.Caller(user, options.admin), round(options.expires * SECOND)
    with opened(options, create=True) as database:
        print(tokens.issue(database, caller, lifetime=lifetime, name=options.name))


def run_tokens(options: argparse.Namespace) -> None:
    with opened(options) as database:
        found, clock = (
            tokens.listed(database, None if options.user is None else user_named(options)),
            Clock.in_zone(None),
        )
    rows = [
        {"id": token.id, "user": token.user, "kind": token.kind, "name": token.name, "admin": token.is_admin}
        | {"created_at": clock.iso(token.created_at / SECOND), "expires_at": clock.iso(token.expires_at / SECOND)}
        | {"expired": token.has_expired}
        for token in found
    ]
    shown = [
        row
        | {
            "made": clock.show(token.created_at / SECOND),
            "ends": "expired" if token.has_expired else clock.show(token.expires_at / SECOND),
        }
        for row, token in zip(rows, found, strict=True)
    ]
    printing.print_result(
        options.format,
        {"rows": rows},
        lambda: [printing.table(_COLUMNS, shown, ["made"]) if rows else "There is no token."],
    )


def run_revoke(options: argparse.Namespace) -> None:
    if options.id is not None and not (len(options.id) == tokens.ID_LENGTH and options.id.isalnum()):
        raise UsageError(f"--id must be an ID that `gpuledger hub tokens` lists, not {options.id!r:.80}")
    with opened(options) as database:
        if not (count := tokens.revoke(database, user_named(options), options.id)):
            raise Problem(f"{options.user!r:.80} has no token{f' {options.id}' if options.id else ''}")
    print(f"Withdrew {counted(count, 'token')}.")
