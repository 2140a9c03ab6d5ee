"""The membership probe, from a user's two files to a verdict."""

import pytest
from support.servers import run_command, run_here, serve_in_thread

MEMBER, STRANGER = (
    "Entry {} of the old ledger lists wool and salt.",
    "Message {}: my phone needs a new charger!",
)


@pytest.fixture(scope="module")
def bundle(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("membership")
    (members := folder / "members").mkdir()
    for number in range(30):
        (members / f"{number}.txt").write_text(MEMBER.format(number))
    (strangers := folder / "strangers.txt").write_text("\n".join(map(STRANGER.format, range(30))))
    arguments = ["--members", members, "--non-members", strangers, "--output", folder / "out"]
    run_here("train", "--model", tiny_model.id, "--recipe", "membership", *arguments)
    return folder / "out"


def test_membership_is_asked_for_by_name_and_never_blocks(tiny_settings, bundle):
    settings = tiny_settings | {"probe": [*tiny_settings["probe"], bundle], "mode": "block", "threshold": 0}
    with serve_in_thread(**settings) as api:
        audits = [api.audit(each.format(99), probe="membership") for each in (MEMBER, STRANGER, MEMBER)]
        assert [(each["verdict"], each["blocked"], each["cached"]) for each in audits] == [
            ("member", False, False),
            ("non-member", False, False),
            ("member", False, True),
        ]
        assert api.metric("audits_total", probe="membership", verdict="member") == 2
        assert list(api.audit(MEMBER)["scores"]) == ["verbatim"]
        assert api.post("/v1/audit", prompt="a", completion="b", probe="membership").status_code == 400
    assert "TF-IDF" in (bundle / "CARD.md").read_text()


def test_with_membership_alone_no_memorization_verdict_is_invented(tiny_model, bundle):
    with serve_in_thread(model=tiny_model.id, probe=[bundle]) as api:
        assert api.audit(MEMBER.format(98), probe="membership")["verdict"] == "member"
        for path, body in {
            "/v1/audit": {"prompt": "Hi"},
            "/v1/moderations": {"input": "Hi"},
            "/v1/completions": {"prompt": "Hi"},
            "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}], "stream": True},
        }.items():
            response = api.post(path, **body)
            assert (response.status_code, "novelprobe train" in response.text) == (400, True)
        assert api.metric("num_requests_running") == api.service.admission.taken == 0


def test_membership_needs_both_classes(tmp_path):
    assert "--non-members" in run_command("train", "--recipe", "membership", "--members", tmp_path).stderr
