"""Running `segaware` commands, in this process or in a subprocess."""

import contextlib
import io
import os
import subprocess
import sys

from segaware.cli import main

CLI_COMMAND = [sys.executable, "-m", "segaware"]


def invoke_cli(*args):
    """Run a command in this process, and return a `subprocess.CompletedProcess`."""
    arguments, stdout, stderr = list(map(str, args)), io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        returncode = main(arguments)
    return subprocess.CompletedProcess(arguments, returncode, stdout.getvalue(), stderr.getvalue())


def run_cli(*args):
    """Run a command that must succeed, and return its stdout."""
    result = invoke_cli(*args)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_cli_expecting_error(*args):
    """Run a command that must exit with status 1, and return its error message."""
    result = invoke_cli(*args)
    assert result.returncode == 1, result.stderr
    return extract_error_message(result.stderr)


def extract_error_message(stderr):
    """Assert that `stderr` has one error and no traceback, and return the text after the prefix."""
    assert "Traceback" not in stderr, stderr
    assert stderr.count("segaware: error: ") == 1, stderr
    return stderr.partition("segaware: error: ")[2]


def start_cli_process(*args, launcher=(), env=None, **popen_options):
    """Start a command under `launcher`, such as mpirun. `env` is added to the environment."""
    return subprocess.Popen(
        [*launcher, *CLI_COMMAND, *map(str, args)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
        **popen_options,
    )


def wait_for_process(process, timeout=120):
    """Return a `subprocess.CompletedProcess`. The process is killed after `timeout` seconds."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
