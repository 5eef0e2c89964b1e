import threading
import time
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http

from tests.hub.server import MockHub


@pytest.fixture(scope="session")
def replicas_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("replicas")


@pytest.fixture
def set_hub_endpoint(monkeypatch):
    def set_endpoint(url):
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)

    return set_endpoint


@pytest.fixture
def hub(replicas_directory, set_hub_endpoint, tmp_path, monkeypatch):
    """The only hub that the client knows, with an empty cache and no delay between retries. Also enters `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    options = {"HF_HUB_CACHE": str(tmp_path / "hub-cache"), "HF_HUB_OFFLINE": False}
    for name, value in (options | {"HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
        monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
    with MockHub(replicas_directory) as server:
        set_hub_endpoint(server.url)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
