import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.experiment import DATA, ROOT, Experiment

MOCK_DIRECTORY = Path(__file__).with_name("mocks")
A100 = {
    "name": "NVIDIA A100-SXM4-80GB",
    "driver_version": "580.65.06",
    "memory.free": "81000",
    "compute_cap": "8.0",
    "compute_mode": "Default",
    "mig.mode.current": "Disabled",
}


@pytest.fixture
def install_commands(tmp_path, monkeypatch):
    """A function that puts the script `mocks/<mock_name>` on PATH, under each of `names`."""
    (directory := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)

    def install_mock(mock_name, names):
        for name in names:
            (directory / name).write_text(f"#!{sys.executable} -IS\n{(MOCK_DIRECTORY / mock_name).read_text()}")
            (directory / name).chmod(0o755)

    return install_mock


@pytest.fixture
def install_gpus(install_commands, tmp_path, monkeypatch):
    """A function that mocks `nvidia-smi`. Each argument holds the fields in which a GPU differs from an A100.

    Their UUIDs are `GPU-0000-a`, `GPU-1111-a` and so on.
    """
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    install_commands("nvidia_smi.py", ["nvidia-smi"])

    def set_gpus(*overrides):
        gpus = [A100 | {"index": str(i), "uuid": f"GPU-{str(i) * 4}-a"} | fields for i, fields in enumerate(overrides)]
        monkeypatch.setenv("MOCK_GPUS", json.dumps(gpus))

    return set_gpus


@pytest.fixture
def mock_torch_log(install_gpus, tmp_path, monkeypatch):
    """Replaces torch in subprocesses, and returns the file that has a line for each import of it."""
    (tmp_path / "site").mkdir()
    (MOCK_DIRECTORY / "torch.py").copy_into(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    (log_path := tmp_path / "site/imports.log").touch()
    return log_path


@pytest.fixture
def run_snakemake(mock_torch_log, tmp_path):
    """A function that runs the workflow on a BiLSTM, with the mock of torch."""
    models = {"net": {"kind": "bilstm", "vectors": "vectors.txt"}}
    experiment = Experiment(tmp_path / "experiment", data=DATA | {"test": None}, models=models)
    (experiment.directory / "vectors.txt").write_text("the 0.1 0.2\n")
    experiment.configure()

    def run_command(*arguments, target="ensemble"):
        command = experiment.build_command(*arguments, target=target)
        return subprocess.run(command, cwd=experiment.directory, capture_output=True, text=True)

    return run_command
