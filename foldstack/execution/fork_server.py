"""Runs short CPU jobs in forks of one process that has imported torch and transformers, which takes seconds.

A job's own process sends the server its script, environment and output streams, and waits for the exit status. The
server imports no job's code, so each job still starts from a clean state. Without a server, a job runs by itself.
"""

import json
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn
lazy import runpy
lazy import select
lazy import shutil
lazy import subprocess
lazy import tempfile
lazy import threading
lazy import traceback

lazy import threadpoolctl

from foldstack.execution.imports import defer_library_imports, import_job_modules

_SOCKET_VARIABLE = "FOLDSTACK_FORK_SERVER"
_PRELOADED_MODULES = ("pandas", "pydantic.main", "torch", "transformers.modeling_layers", "transformers.modeling_utils")
_MAX_SOCKET_PATH_LENGTH = 100
# A thread pool does not survive a fork, so none may start in the server.
_SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1") | {
    "JE_ARROW_MALLOC_CONF": "background_thread:false"
}

_client_connections: list[socket.socket] = []
"""In a fork: the connection to the process that is waiting for it."""


@contextmanager
def run_fork_server() -> Iterator[None]:
    """Serve the jobs that this process starts inside the block. The server also exits if this process is killed."""
    with tempfile.TemporaryDirectory(prefix="foldstack-", ignore_cleanup_errors=True) as directory:
        socket_path = f"{directory}/socket"
        if sys.platform != "linux" or len(socket_path) > _MAX_SOCKET_PATH_LENGTH:  # macOS cannot fork safely.
            yield
            return
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(socket_path)
            listener.listen()
            server = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    f"from {__name__} import serve_jobs; serve_jobs()",
                    str(listener.fileno()),
                ],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | _SINGLE_THREADED,
            )
        os.environ[_SOCKET_VARIABLE] = socket_path
        with server:
            try:
                yield
            finally:
                del os.environ[_SOCKET_VARIABLE]
                server.terminate()


def delegate_job() -> None:
    """Have the server run this process's script, and exit with its status. Return if there is no server."""
    if not (socket_path := os.environ.pop(_SOCKET_VARIABLE, None)):
        return
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(socket_path)
            socket.send_fds(connection, [b"\0"], [sys.stdout.fileno(), sys.stderr.fileno()])
            connection.sendall(json.dumps([sys.argv[0], dict(os.environ)]).encode() + b"\n")
            has_started = connection.recv(1)
        except OSError:
            return
        if not has_started:
            return
        signal.signal(signal.SIGTERM, lambda *_: connection.shutdown(socket.SHUT_WR))
        if not (exit_status := connection.recv(1)):
            raise ChildProcessError("The job's process was killed, perhaps because memory ran out.")
    os._exit(exit_status[0])


def is_forked() -> bool:
    return bool(_client_connections)


def exit_job(exit_status: int) -> NoReturn:
    """Exit without finalizing the interpreter, which takes about a second once torch is imported."""
    with suppress(OSError):
        sys.stdout.flush()
    for connection in _client_connections:
        with suppress(OSError):
            connection.send(bytes([exit_status]))
    os._exit(exit_status)


def serve_jobs() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    defer_library_imports()
    import_job_modules(_PRELOADED_MODULES)
    sys.set_lazy_imports("normal")
    sys.set_lazy_imports_filter(None)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                _run_forked_job(connection)
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)  # The run's main process was killed.


def _run_forked_job(connection: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for target_descriptor, descriptor in enumerate(socket.recv_fds(connection, 1, 2)[1], 1):
            os.dup2(descriptor, target_descriptor)
        script_path, environment = json.loads(connection.makefile().readline())
        os.environ.clear()
        os.environ |= environment
        threadpoolctl.threadpool_limits(thread_count := int(environment["OMP_NUM_THREADS"]))
        sys.modules["torch"].set_num_threads(thread_count)
        connection.send(b"\0")
        _client_connections.append(connection)
        threading.Thread(target=_terminate_on_disconnect, args=[connection], daemon=True).start()
        runpy.run_path(script_path, run_name="__main__")
    except Exception:
        traceback.print_exc()
    finally:
        exit_job(1)  # A script that gets as far as its job exits by itself.


def _terminate_on_disconnect(connection: socket.socket) -> None:
    try:
        connection.recv(1)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)
