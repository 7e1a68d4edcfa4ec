"""Which of Nipype's plugins can run our graphs, and how to stop the jobs that one has submitted."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from nipype.pipeline import plugins
from nipype.pipeline.plugins.base import GraphPluginBase, PluginBase
from pydantic import Field

from bidsbayes.analyses.configuration import Resources
from bidsbayes.compute.allocation import available_memory_gb
from bidsbayes.inputs.description import Description
from bidsbayes.inputs.errors import InputError, UsageError, suggest
from bidsbayes.inputs.text import read_text
from bidsbayes.workflows.local import LocalPlugin

_LOCAL = (plugins.MultiProcPlugin, plugins.LegacyMultiProcPlugin)
_CANCEL_COMMANDS = {
    plugins.SLURMPlugin: "scancel",
    plugins.SGEPlugin: "qdel",
    plugins.PBSPlugin: "qdel",
    plugins.LSFPlugin: "bkill",
    plugins.CondorPlugin: "condor_rm",
    plugins.OARPlugin: "oardel",
}
_CANCEL_SECONDS = 4
_USABLE_MEMORY = 0.9


def _usable_plugins() -> dict[str, type[PluginBase]]:
    """A graph plugin returns before its jobs have run, and the one for debugging runs none."""
    kinds = {name.removesuffix("Plugin"): kind for name, kind in vars(plugins).items() if name.endswith("Plugin")}
    return {name: kind for name, kind in kinds.items() if not issubclass(kind, GraphPluginBase | plugins.DebugPlugin)}


class PluginFile(Description):
    """One of Nipype's plugins and its arguments, as in fMRIPrep's ``--use-plugin``."""

    plugin: str
    plugin_args: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> PluginFile:
        """From YAML or JSON."""
        try:
            found = cls.from_file(yaml.safe_load(read_text(path)), path)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path}: this is not YAML. {' '.join(str(error).split())}") from None
        usable = _usable_plugins()
        if found.plugin not in usable:
            raise InputError(
                f"{path}: the plugin '{found.plugin}' is unknown, or does not wait for its jobs. "
                f"{suggest(found.plugin, sorted(usable))}"
            )
        return found

    @property
    def kind(self) -> type[PluginBase]:
        """Its class."""
        return _usable_plugins()[self.plugin]

    @property
    def is_remote(self) -> bool:
        """Whether its jobs run on other machines."""
        return not issubclass(self.kind, (*_LOCAL, plugins.LinearPlugin))


def chosen_plugin(resources: Resources) -> PluginFile | None:
    """The user's plugin, if there is one."""
    chosen = PluginFile.read(resources.use_plugin) if resources.use_plugin else None
    if chosen and chosen.is_remote and resources.mem_mb:
        raise UsageError(f"--mem-mb is not used with the plugin '{chosen.plugin}'. Ask for memory in its plugin_args.")
    return chosen


def start_plugin(chosen: PluginFile | None, n_procs: int, n_threads: int, mem_mb: int | None, **arguments: Any) -> Any:
    """The user's plugin, or else the one that suits these cores. Ours stands in for Nipype's local ones."""
    if chosen:
        arguments = chosen.plugin_args | arguments
    if chosen and not issubclass(chosen.kind, _LOCAL):
        # Nipype's cluster plugins name their jobs after this, which a container or a cron job may lack.
        os.environ.setdefault("LOGNAME", "bidsbayes")
        return chosen.kind(plugin_args=arguments)
    if not chosen and n_procs // n_threads < 2:
        return plugins.LinearPlugin(arguments)
    memory_gb = _USABLE_MEMORY * (mem_mb / 1024 if mem_mb else available_memory_gb())
    return LocalPlugin({"n_procs": n_procs, "memory_gb": memory_gb, "raise_insufficient": False} | arguments)


def stop_plugin(plugin: Any) -> None:
    """End any of its jobs that are left, so that nothing writes once we have gone."""
    if isinstance(plugin, LocalPlugin):
        plugin.stop()
    elif (command := _CANCEL_COMMANDS.get(type(plugin))) and plugin._pending:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run([command, *map(str, plugin._pending)], capture_output=True, timeout=_CANCEL_SECONDS)
