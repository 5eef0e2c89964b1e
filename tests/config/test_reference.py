import json

import jsonschema
import pytest

from foldstack.config.files import read_config_files
from foldstack.config.reference import generate_files
from tests.experiment import ROOT


def test_the_reference_is_up_to_date():
    expected = generate_files()
    assert {name: (ROOT / "docs" / name).read_text() for name in expected} == expected, "Run `make docs`."


def test_the_schema_accepts_the_recipes_and_rejects_a_misspelled_setting():
    validator = jsonschema.Draft202012Validator(json.loads(generate_files()["schema.json"]))
    for path in (*ROOT.glob("recipes/*.yaml"), ROOT / "config.yaml"):
        validator.validate(config := read_config_files([path]))
    config["models"]["marks"]["poolng"] = "gem"
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(config)
