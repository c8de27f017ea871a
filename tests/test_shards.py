import socket
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, str(Path(__file__).with_name("sharded_checks.py"))]


@pytest.mark.parametrize(
    "checks", ["Explicit gradient members", "Auto rows members", "Explicit by_hand"]
)
@pytest.mark.slow
def test_four_devices(checks):
    done = subprocess.run([*COMMAND, *checks.split()], capture_output=True, text=True, timeout=280)
    assert "passed" in done.stdout, done.stderr


@pytest.mark.slow
def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        subprocess.Popen([*COMMAND, "processes", address, rank], **options) for rank in "01"
    ]
    try:
        for process in processes:
            output, _ = process.communicate(timeout=140)
            assert "passed" in output, output
    finally:
        for process in processes:
            process.kill()
