import sys
from types import ModuleType

from foldstack.plugins import load_plugin


def test_each_plugin_imports_the_modules_in_its_directory(tmp_path, monkeypatch):
    application_module = ModuleType("sibling")
    monkeypatch.setitem(sys.modules, "sibling", application_module)
    for value in (1, 2):
        (directory := tmp_path / str(value)).mkdir()
        (directory / "sibling.py").write_text(f"VALUE = {value}")
        (directory / "plugin.py").write_text("from sibling import VALUE")
    assert [load_plugin(f"{tmp_path}/{value}/plugin.py:VALUE") for value in (1, 2)] == [1, 2]
    assert sys.modules["sibling"] is application_module
