"""The command that made a group's maps, by which ``bidsbayes-ppm`` finds its subjects. It is among the logs."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bidsbayes.derivatives.folders import GroupFolder
from bidsbayes.derivatives.records import Stored
from bidsbayes.inputs.errors import InputError
from bidsbayes.io.files import staged, write_json


class GroupCommand(Stored):
    """The command's options, what ``bidsbayes-ppm`` has changed since, and the checksum of the result's record."""

    Arguments: dict[str, Any]
    Changes: dict[str, Any]
    Checksum: str | None


def _command_file(saved: GroupFolder) -> Path:
    return saved.out_dir / "logs" / "groups" / f"{saved.stem}.json"


def save_command(saved: GroupFolder, arguments: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """Note what made a result that has just been saved."""
    command = GroupCommand(Arguments=dict(arguments), Changes=dict(changes), Checksum=saved.record().Checksum)
    with staged() as stage:
        write_json(stage(_command_file(saved)), command.model_dump(mode="json"))


def saved_command(saved: GroupFolder) -> GroupCommand | None:
    """What made a result as it now is, if that is known."""
    with suppress(InputError):
        command = GroupCommand.read(_command_file(saved))
        if command.Checksum == saved.record().Checksum:
            return command
    return None
