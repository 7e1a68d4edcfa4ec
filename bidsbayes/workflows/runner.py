"""Running many graphs within a job's cores and memory."""

import logging
import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nipype import Workflow

from bidsbayes.analyses.configuration import Resources
from bidsbayes.analyses.progress import OnStage, Progress
from bidsbayes.compute.allocation import available_cores
from bidsbayes.compute.threads import blocks
from bidsbayes.inputs.errors import Failure, MachineError
from bidsbayes.inputs.text import read_json
from bidsbayes.interfaces.base import FAILURE_FILE, LOG_FILE, this_process
from bidsbayes.workflows.local import KILLED, silence_nipype
from bidsbayes.workflows.participant import REPORT_NODE
from bidsbayes.workflows.plugins import PluginFile, chosen_plugin, start_plugin, stop_plugin

logger = logging.getLogger(__name__)

INTERNAL_ERROR = 70
# By the start of a node's name.
_STAGES = {
    "segment": "segmented",
    "preprocess": "run preprocessed",
    "design": "designs built",
    "fit": "runs fitted",
    "maps": "contrasts mapped",
    "compare": "models compared",
    "models": "DCMs fitted",
    "analyses": "subjects pooled",
    REPORT_NODE: "report written",
}
# Nipype's time and memory grow faster than its graph, so subjects run in batches of at least this many.
_BATCH = 24
_REMOTE_BATCH = 10_000
# A network file system may show a finished job's files a minute late. Nipype itself waits for five seconds.
_FILE_SYSTEM_DELAY_SECONDS = 180

Builders = Mapping[str, Callable[..., Workflow]]


def _stage_of(name: str) -> str | None:
    return _STAGES.get(name.rpartition(".")[2].partition("_")[0])


@dataclass
class _Monitor:
    """Nipype's status callback. It reports stages and steps' logs, and notes where each graph failed."""

    names: dict[str, str]
    remaining: dict[str, int]
    root: Path
    clean_up: bool
    on_stage: OnStage
    failed_in: dict[str, list[Path]] = field(default_factory=dict)
    interrupted: bool = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Nipype pickles its plugin's arguments with every MapNode, where they have no use.
        return type(None), ()

    def __call__(self, node: Any, status: str) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        if status == "start":
            return
        folder = Path(node.output_dir())
        graph = folder.relative_to(self.root).parts[0]
        name = self.names[graph]
        _show_logs(folder)
        if status == "exception":
            self.failed_in.setdefault(name, []).append(folder)
        # The serial plugin also reports the end of nodes that it skipped.
        elif (stage := _stage_of(node.name)) and name not in self.failed_in:
            self.on_stage(name, stage)
            self.remaining[name] -= 1
            if self.clean_up and not self.remaining[name]:
                # The last node's own result stays, because Nipype reads it afterwards.
                for path in (self.root / graph).glob("*_wf"):
                    if path not in folder.parents:
                        shutil.rmtree(path, ignore_errors=True)

    def failure_of(self, name: str) -> Failure | None:
        """The first one that a user can mend."""
        paths = (path for folder in self.failed_in.get(name, ()) for path in sorted(folder.rglob(FAILURE_FILE)))
        return next((Failure(**read_json(path)) for path in paths), None)


def _show_logs(folder: Path) -> None:
    for path in sorted(folder.rglob(LOG_FILE)):
        kept = read_json(path)
        path.unlink()
        if kept["process"] != this_process():
            for level, message in kept["lines"]:
                logger.log(level, message)


@contextmanager
def _noting_signals(monitor: _Monitor) -> Iterator[None]:
    """Nipype swallows an interruption in many places, so the monitor raises it again at the next node."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        monitor.interrupted = True
        raise KeyboardInterrupt

    stopping = [
        number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) is signal.default_int_handler
    ]
    for number in stopping:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in stopping:
            signal.signal(number, signal.default_int_handler)
        if monitor.interrupted:
            raise KeyboardInterrupt


def run_graphs(builders: Builders, scratch: Path, resources: Resources, progress: Progress) -> dict[str, Failure]:
    """Run each named graph, which its builder makes given ``omp_nthreads``. Returns those that failed.

    ``scratch`` is a temporary folder. Intermediate files go there, unless ``resources`` names one to keep them in.
    """
    chosen = chosen_plugin(resources)
    is_remote = bool(chosen and chosen.is_remote)
    n_procs = resources.nprocs or max(available_cores(), resources.omp_nthreads or 1)
    # Whole subjects in parallel use cores better than threads do.
    n_threads = 1 if is_remote else max(1, n_procs // len(builders))
    n_threads = min(resources.omp_nthreads or n_threads, n_procs)
    resources = resources.model_copy(update={"nprocs": n_procs, "omp_nthreads": n_threads})
    names = list(builders)
    failures: dict[str, Failure] = {}
    for batch in blocks(len(names), _REMOTE_BATCH if is_remote else max(_BATCH, 4 * n_procs)):
        graphs = {name: builders[name](omp_nthreads=n_threads) for name in names[batch]}
        failures |= _run_batch(graphs, scratch, resources, chosen, progress)
    return failures


def _run_batch(
    graphs: Mapping[str, Workflow], scratch: Path, resources: Resources, chosen: PluginFile | None, progress: Progress
) -> dict[str, Failure]:
    stages = {name: sum(bool(_stage_of(node)) for node in graph.list_node_names()) for name, graph in graphs.items()}
    with ExitStack() as stack:
        temporary = Path(stack.enter_context(TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True))).resolve()
        work_dir = resources.work_dir or temporary
        workflow = Workflow(name="bidsbayes_wf", base_dir=str(work_dir))
        workflow.add_nodes(list(graphs.values()))
        workflow.config["execution"] |= {
            "crashfile_format": "txt",
            "crashdump_dir": str(temporary / "crashes"),
            "poll_sleep_duration": 1 if chosen and chosen.is_remote else 0.05,
            "job_finished_timeout": _FILE_SYSTEM_DELAY_SECONDS,
            "remove_unnecessary_outputs": False,
            "create_report": False,
        }
        monitor = _Monitor(
            names={graph.name: name for name, graph in graphs.items()},
            remaining=stages,
            root=work_dir / workflow.name,
            clean_up=resources.work_dir is None,
            on_stage=stack.enter_context(progress(sum(stages.values()))),
        )
        plugin = start_plugin(
            chosen, resources.nprocs or 1, resources.omp_nthreads or 1, resources.mem_mb, status_callback=monitor
        )
        stack.callback(stop_plugin, plugin)
        silence_nipype()
        # An interrupted node would leave us in a folder that is about to be removed.
        stack.enter_context(chdir(Path.cwd()))
        with _noting_signals(monitor):
            try:
                workflow.run(plugin, plugin_args={"status_callback": monitor})
            except Exception as error:
                if not any(stages.values()):
                    raise
                crashes = "\n".join(path.read_text() for path in sorted(temporary.glob("crashes/*")))
                crash = _failure_of_crash(crashes or repr(error))
                return {name: monitor.failure_of(name) or crash for name in graphs if stages[name]}
    return {}


def _failure_of_crash(text: str) -> Failure:
    if "No space left on device" in text or "Disk quota exceeded" in text:
        return Failure("The disk is full. Free some space, and run it again.", MachineError.exit_code)
    if KILLED in text:
        return Failure(f"{KILLED} Ask for more memory, or lower --nprocs.", MachineError.exit_code)
    if "results file does not exist" in text:
        return Failure("A job ended with no result. Ask the scheduler for more memory or time.", MachineError.exit_code)
    return Failure(f"An unexpected error stopped it. Please report this:\n{text}", INTERNAL_ERROR)
