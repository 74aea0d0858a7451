"""Alembic's scripts. `versions/NNNN_name.py` has the revision NNNN, and never changes once released."""

import logging
import os

from sqlalchemy import Connection

_FOLDER = os.path.dirname(__file__)
REVISIONS = sorted(name[:4] for name in os.listdir(f"{_FOLDER}/versions") if name[:4].isdigit())


def apply(db: Connection) -> None:
    """Within the caller's transaction."""
    logging.getLogger("alembic").setLevel(logging.WARNING)
    from alembic import command, config  # memory that a hub with nothing to migrate need not spend

    settings = config.Config(attributes={"connection": db})
    settings.set_main_option("script_location", _FOLDER.replace("%", "%%"))
    command.upgrade(settings, "head")
