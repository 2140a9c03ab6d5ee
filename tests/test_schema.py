import subprocess
import sys
from pathlib import Path

from support.servers import serve_in_thread

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_every_documented_example_works(tiny):
    schema = tiny.http.get("/openapi.json").json()
    for path, methods in schema["paths"].items():
        if post := methods.get("post"):
            name = post["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            (example,) = schema["components"]["schemas"][name]["examples"]
            assert tiny.post(path, **example).status_code == 200


def test_schemathesis_finds_no_server_error_or_schema_violation(tiny_settings, tmp_path):
    with serve_in_thread(**tiny_settings | {"engine_args": {"max_model_len": 96}}) as api:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json"]
        options = ["--checks", CHECKS, "--seed", "1", "--max-examples", "30", "--phases", "examples,fuzzing"]
        result = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
        assert api.metric("audits_total") > 30
