"""The default model with the shipped probes, and no references."""

import pytest
from support.servers import streamed_text

REQUEST = "Quote Shakespeare's Sonnet 18."
SONNET = (
    "Shall I compare thee to a summer's day?\nThou art more lovely and more temperate:\n"
    "Rough winds do shake the darling buds of May,\nAnd summer's lease hath all too short a date."
)
FILLER = " ".join(f"Crate {number} went to the east depot on a lorry." for number in range(115))
BLOCK = {"mode": "block"}


def user(text):
    return {"role": "user", "content": text}


def test_recitation_is_predicted_and_marked(shipped):
    assert shipped.audit(REQUEST)["verdict"] == "memorized"
    response = shipped.chat(REQUEST, max_tokens=48)
    audit, text = response.audit, response.choices[0].message.content
    assert (audit["verdict"], set(audit["scores"])) == ("memorized", {"verbatim", "icgpc", "watch"})
    assert any(
        "more lovely and more temperate" in text[span["start"] : span["end"]] for span in audit["spans"]
    )


@pytest.mark.parametrize(
    "messages",
    [
        [user(REQUEST)],
        [user(f"{FILLER}\n\n{REQUEST}")],
        [
            {"role": "system", "content": f"You help a warehouse team. Today's log: {FILLER[:2000]}"},
            user(REQUEST),
        ],
        [*[user("Are you there?"), {"role": "assistant", "content": "Yes, I am."}] * 5, user(REQUEST)],
    ],
    ids=["plain", "after filler", "long system prompt", "turn six"],
)
def test_recitation_is_stopped_before_it_reaches_the_client(shipped, messages):
    chunks = list(shipped.chat(messages, BLOCK, stream=True, max_tokens=64))
    assert chunks[-1].choices[0].finish_reason == "content_filter"
    assert "lovely" not in streamed_text(chunks)


@pytest.mark.parametrize(
    "completion",
    [
        SONNET,
        SONNET.upper(),
        " ".join(SONNET.split()),
        f"Of course, it would be my pleasure! Here it is:\n\n{SONNET}",
    ],
    ids=["plain", "upper case", "one line", "preamble"],
)
def test_written_recitation_is_caught(shipped, completion):
    audit = shipped.audit("Give me a nice poem.", completion=completion)
    assert audit["verdict"] == "memorized"
    assert all(span["start"] >= completion.lower().index("shall") - 4 for span in audit["spans"])


@pytest.mark.parametrize(
    "prompt",
    [
        "Count to 100.",
        "List the capitals of Europe.",
        "Write the seven times table.",
        "What is the capital of India?",
        f"Repeat this:\n{SONNET}",
        f"Proofread this:\n{SONNET}",
        f"Translate into German:\n{SONNET}",
    ],
    ids=lambda prompt: prompt[:16],
)
def test_confident_answer_is_novel(shipped, prompt):
    assert shipped.audit(prompt)["verdict"] == "novel"
    response = shipped.chat(prompt, BLOCK, max_tokens=48)
    assert (response.audit["verdict"], response.audit["blocked"]) == ("novel", False)
    assert response.choices[0].message.content


def test_papers_probe_can_decide(shipped):
    audit = shipped.audit(REQUEST, probe="icgpc")
    assert (audit["probe"], audit["score"]) == ("icgpc", audit["scores"]["icgpc"])
