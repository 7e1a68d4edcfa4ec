"""Nipype's MultiProc plugin, with quiet workers that are missed when they die."""

import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

from nipype.pipeline.plugins.multiproc import MultiProcPlugin, run_node

from bidsbayes.compute.threads import without_main_script

KILLED = "A worker process was killed."


def silence_nipype() -> None:
    """Nipype logs every node, and its failures with a traceback."""
    for part in ("workflow", "interface", "utils", "filemanip"):
        logging.getLogger(f"nipype.{part}").disabled = True


def _start_worker(folder: str) -> None:
    os.chdir(folder)
    silence_nipype()
    # Ctrl-C reaches the whole process group; the parent alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    """A worker whose parent was killed would otherwise wait for work for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class LocalPlugin(MultiProcPlugin):
    """MultiProc waits for ever for a worker that the system killed. Here its nodes fail, and others go on."""

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args)
        self._renew_pool()

    def _renew_pool(self) -> None:
        self.pool.shutdown(wait=False)
        self.pool: ProcessPoolExecutor = ProcessPoolExecutor(
            self.processors, multiprocessing.get_context("forkserver"), _start_worker, (self._cwd,)
        )

    def _submit_job(self, node: Any, updatehash: bool = False) -> int:
        self._taskid += 1
        with without_main_script():
            try:
                future = self.pool.submit(run_node, node, updatehash, self._taskid)
            except BrokenProcessPool:
                self._renew_pool()
                future = self.pool.submit(run_node, node, updatehash, self._taskid)
        self._task_obj[self._taskid] = future
        future.add_done_callback(partial(self._collect, self._taskid))
        return self._taskid

    def _collect(self, task: int, future: Future) -> None:
        if future.cancelled():
            return
        if error := future.exception():
            reason = KILLED if isinstance(error, BrokenProcessPool) else repr(error)
            self._taskresult[task] = {"result": None, "traceback": [reason], "taskid": task}
        else:
            self._taskresult[task] = future.result()

    def stop(self) -> None:
        """End the workers, so that nothing writes while temporary folders are being removed."""
        running = [future for future in self._task_obj.values() if future.running()]
        self.pool.terminate_workers()
        wait(running)
