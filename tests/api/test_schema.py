import subprocess
import sys
from pathlib import Path

import pytest
from support.models import save_classifier
from support.servers import serve_in_thread

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture(scope="module")
def api(tiny_settings, tiny_model, tmp_path_factory):
    probes = [*tiny_settings["probe"], save_classifier(tmp_path_factory.mktemp("classifier"), tiny_model)]
    with serve_in_thread(**tiny_settings | {"probe": probes, "engine_args": {"max_model_len": 128}}) as api:
        yield api


def test_every_documented_example_works(api):
    schema = api.http.get("/openapi.json").json()
    for path, methods in schema["paths"].items():
        if (post := methods.get("post")) and "{" not in path:
            name = post["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            examples = schema["components"]["schemas"][name]["examples"]
            assert {api.post(path, **example).status_code for example in examples} == {200}


def test_schemathesis_finds_no_server_error_or_schema_violation(api, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json"]
    options = ["--checks", CHECKS, "--seed", "1", "--max-examples", "30", "--phases", "examples,fuzzing"]
    result = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert api.metric("audits_total") > 30
