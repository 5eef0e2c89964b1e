"""A GPU that PyTorch cannot use is rejected before any job starts, on a mock of `nvidia-smi`."""

import pytest
import torch
from typer.testing import CliRunner

from foldstack.cli.main import app
from foldstack.errors import FoldstackError
from foldstack.gpu_support import select_device, validate_gpus
from tests.experiment import ROOT

V100 = {"name": "Tesla V100", "compute_cap": "7.0", "launch_error": "CUDA error: no kernel image is available"}
OLD_DRIVER = {"driver_version": "535.183.01", "launch_error": "The NVIDIA driver on your system is too old"}
CPU_HINT = "To run on the CPU, add `--resources gpu=0`"


@pytest.mark.parametrize(
    ("gpu", "variables", "message"),
    [
        (V100, {}, "the Tesla V100: the GPU's architecture is sm_70, and this build supports sm_75, sm_80"),
        (OLD_DRIVER | V100, {}, "architecture is sm_70"),
        (OLD_DRIVER | {"compute_cap": "8.9"}, {}, "driver is 535.183.01, and this build's CUDA 13.2 requires 580"),
        (OLD_DRIVER | {"driver_version": "470.82.01", "compute_cap": None}, {}, "driver is 470.82.01"),
        ({}, {"MOCK_CUDA_VERSION": ""}, "it was built without CUDA"),
        ({"launch_error": "CUDA unknown error\nDetails"}, {}, r"CUDA unknown error \(NVIDIA driver 580.65.06\)"),
        ({}, {"CUDA_VISIBLE_DEVICES": "3"}, r'GPU "3": No CUDA GPUs are available \(nvidia-smi does not list it\)'),
    ],
)
@pytest.mark.usefixtures("mock_torch_log")
def test_the_error_names_the_cause_and_how_to_use_the_cpu(install_gpus, monkeypatch, gpu, variables, message):
    install_gpus(gpu)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(FoldstackError, match=f"{message}.*{CPU_HINT}"):
        validate_gpus()


@pytest.mark.usefixtures("mock_torch_log")
def test_the_error_names_the_gpus_that_work(install_gpus):
    install_gpus({}, V100, {})
    with pytest.raises(FoldstackError, match=r"V100.*set CUDA_VISIBLE_DEVICES=GPU-0000-a,GPU-2222-a\."):
        validate_gpus()


def test_a_working_gpu_is_probed_once_for_each_driver(install_gpus, mock_torch_log):
    probe_counts = []
    for driver_version in ("580.65.06", "580.65.06", "535.183.01"):  # With forward compatibility, an old one works.
        install_gpus({"driver_version": driver_version})
        validate_gpus()
        probe_counts.append(len(mock_torch_log.read_text().splitlines()))
    assert probe_counts == [1, 1, 2]


def test_without_a_driver_there_is_no_gpu_to_reject(install_gpus, mock_torch_log):
    install_gpus()
    validate_gpus()
    assert not mock_torch_log.read_text()


@pytest.mark.skipif(torch.cuda.is_available() or torch.version.cuda is None, reason="Requires CUDA's torch and no GPU.")
@pytest.mark.parametrize(
    ("gpu", "error_class", "message"),
    [
        ({"compute_cap": "3.7"}, FoldstackError, "architecture is sm_37, and this build supports sm_"),
        ({"driver_version": "450.51.05"}, FoldstackError, "driver is 450.51.05"),
        ({"driver_version": "999.0"}, RuntimeError, r"\(NVIDIA driver 999.0\)"),
    ],
)
def test_a_cluster_job_rejects_a_gpu_that_the_installed_torch_cannot_use(
    install_gpus, monkeypatch, gpu, error_class, message
):
    install_gpus(gpu)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(error_class, match=message):
        select_device()


def test_a_run_probes_only_if_a_pending_job_uses_the_gpu(install_gpus, mock_torch_log, run_snakemake, tmp_path):
    install_gpus(V100)
    assert run_snakemake("--dry-run", "--resources", "gpu=0").returncode == 0
    assert run_snakemake("--dry-run", target="download").returncode == 0
    assert not mock_torch_log.read_text()

    run = run_snakemake()
    assert run.returncode == 1
    assert run.stderr.count("sm_70, and this build") == run.stderr.count(CPU_HINT) == 1
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "experiment/store/ingest").exists()
    assert mock_torch_log.read_text() == "-P -m foldstack.gpu_support\n"


@pytest.mark.parametrize(("gpus", "has_gpu"), [([V100], False), ([V100, {}], True)])
@pytest.mark.usefixtures("mock_torch_log")
def test_init_selects_gpu_models_only_for_a_usable_gpu(install_gpus, tmp_path, gpus, has_gpu):
    install_gpus(*gpus)
    arguments = ["init", str(ROOT / "example/summaries.csv"), "--text", "text", "--target", "content", "-o"]
    output = CliRunner().invoke(app, [*arguments, str(tmp_path / "detected.yaml")]).output
    CliRunner().invoke(app, [*arguments, str(tmp_path / "expected.yaml"), "--gpu" if has_gpu else "--no-gpu"])
    assert (tmp_path / "detected.yaml").read_text() == (tmp_path / "expected.yaml").read_text()
    assert ("for a GPU" in output, "sm_70" in output) == (has_gpu, not has_gpu)
