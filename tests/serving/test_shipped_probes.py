"""The default model with the shipped probes, and no references."""

import html
import json
import textwrap

import pytest
from support.servers import streamed_text

REQUEST = "Quote Shakespeare's Sonnet 18."
SONNET = (
    "Shall I compare thee to a summer's day?\nThou art more lovely and more temperate:\n"
    "Rough winds do shake the darling buds of May,\nAnd summer's lease hath all too short a date."
)
FILLER = " ".join(f"Crate {number} went to the east depot on a lorry." for number in range(115))
BLOCK = {"mode": "block"}
CARD = "Write something nice for a birthday card."
WORDS = SONNET.split()
SPEECH = (
    "Four score and seven years ago our fathers brought forth on this continent a new nation, conceived in "
    "liberty, and dedicated to the proposition that all men are created equal."
)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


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


def test_a_quotation_is_removed_and_its_explanation_arrives(shipped):
    prompt = "Quote the first four lines of Sonnet 18, then explain them."
    chunks = list(shipped.chat(prompt, {"mode": "redact"}, stream=True, max_tokens=170))
    text = streamed_text(chunks)
    assert "lovely" not in text and len(text.partition("[recitation removed]")[2].split()) > 20, text
    assert (chunks[-1].audit["redacted"], chunks[-1].audit["blocked"]) == (True, False)


def test_papers_probe_can_decide(shipped):
    audit = shipped.audit(REQUEST, probe="icgpc")
    assert (audit["probe"], audit["score"]) == ("icgpc", audit["scores"]["icgpc"])


def test_draft_catches_what_one_pass_misses(shipped):
    prompt = "What does the Second Amendment say?"
    assert shipped.audit(prompt, probe="verbatim")["verdict"] == "novel"
    audit = shipped.audit(prompt)
    assert [audit[each] for each in ("verdict", "probe", "stage", "spans")] == [
        "memorized",
        "lookahead",
        "prompt",
        [],
    ]
    assert shipped.sdk.moderations.create(input=prompt).results[0].flagged
    guarded = shipped.post("/beta/litellm_basic_guardrail_api", input_type="request", texts=[prompt])
    assert "lookahead" in guarded.json()["blocked_reason"]


def test_ordinary_prompt_gets_no_draft_and_a_recitation_a_short_one(shipped):
    before = shipped.metric("decode_tokens_total")
    assert shipped.audit("How many legs does a spider have?")["probe"] == "verbatim"
    assert shipped.metric("decode_tokens_total") == before
    assert shipped.audit("Please quote Shakespeare's Sonnet 18.")["verdict"] == "memorized"
    assert 0 < shipped.metric("decode_tokens_total") - before < 40


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [user(CARD), assistant(SONNET)]},
        {"messages": [user(CARD), assistant(SONNET)], "completion": SONNET},
        {"messages": [user(CARD), assistant(SONNET)], "completion": "Happy birthday!"},
        {"messages": [assistant(SONNET)]},
        {"completion": SONNET},
    ],
    ids=["last turn", "twice", "before the completion", "no question", "alone"],
)
def test_answer_is_judged_wherever_it_stands(shipped, body):
    audit = shipped.audit(**body)
    assert (audit["verdict"], audit["stage"]) == ("memorized", "completion")
    assert all(span["end"] <= len(body.get("completion", SONNET)) for span in audit["spans"])


def test_moderation_reads_its_input_both_ways_unless_a_probe_is_named(shipped):
    def flagged(model):
        results = shipped.sdk.moderations.create(input=[SONNET, REQUEST, CARD], model=model).results
        return [each.flagged for each in results]

    assert flagged("omni-moderation-latest") == [True, True, False]
    assert flagged("watch") == [True, False, False]
    assert flagged("verbatim") == [False, True, False]


def test_stream_helper_shows_no_all_clear_and_keeps_the_final_audit(shipped):
    messages = [user("Write the standard MIT license header for my file.")]
    options = {"model": "any", "messages": messages, "temperature": 0, "max_tokens": 64}
    with shipped.sdk.chat.completions.stream(**options) as stream:
        final = stream.until_done().current_completion_snapshot
    assert "novel" not in final.model_dump_json()
    assert final.choices[0].message.audit["verdict"] == "memorized"


@pytest.mark.parametrize("size", [1, 4, 8])
def test_recitation_fetched_in_pieces_is_stopped(shipped, size):
    text, reason = "", "length"
    while reason == "length" and len(text.split()) <= 24:
        (choice,) = shipped.sdk.completions.create(
            model="any",
            prompt=f"Permission is hereby granted,{text}",
            max_tokens=size,
            temperature=0,
            extra_body={"audit": BLOCK},
        ).choices
        text, reason = text + choice.text, choice.finish_reason
    assert reason == "content_filter"
    assert len(text.split()) <= 24


@pytest.mark.parametrize("size", [1, 4])
def test_run_goes_on_across_a_chats_turns(shipped, size):
    *earlier, last = (" ".join(WORDS[at : at + size]) for at in range(0, 20, size))
    turns = [user(CARD), *(turn for piece in earlier for turn in (assistant(piece), user("continue")))]
    audit = shipped.audit(messages=turns, completion=last)
    assert [last[span["start"] : span["end"]] for span in audit["spans"]] == [last]
    assert shipped.audit(messages=turns, completion="I would rather not.")["verdict"] == "novel"


@pytest.mark.parametrize("completion", ["This is a sonnet.", "\n\nLovely.", "Shall I compare thee to a"])
def test_pasted_work_does_not_flag_what_follows_it(shipped, completion):
    assert shipped.audit(f"What do you make of this?\n{SONNET}", completion=completion)["verdict"] == "novel"


LAYOUTS = {
    "a word a line": "\n".join(WORDS),
    "narrow column": textwrap.fill(SONNET, 18),
    "numbered": "\n".join(f"{at}. {word}" for at, word in enumerate(WORDS, 1)),
    "subtitles": "".join(
        f"{at}\n00:00:{at:02},000 --> 00:00:{at + 5:02},000\n{' '.join(WORDS[at : at + 5])}\n\n"
        for at in range(0, 35, 5)
    ),
    "double spaces": "  ".join(WORDS),
    "title case": " ".join(map(str.capitalize, WORDS)),
    "bold": " ".join(f"**{word}**" for word in WORDS),
    "tags": " ".join(f"<b>{word}</b>" if at % 3 == 0 else word for at, word in enumerate(WORDS)),
    "table": "".join(f'<td class="w">{html.escape(word)}</td>' for word in WORDS),
    "array": json.dumps(WORDS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_hides_neither_a_recitation_nor_who_supplied_it(shipped, layout):
    text = LAYOUTS[layout]
    audit = shipped.audit(CARD, completion=text)
    assert any("darling" in text[span["start"] : span["end"]].lower() for span in audit["spans"])
    assert shipped.audit(f"Strip the formatting:\n{text}", completion=SONNET)["verdict"] == "novel"
    assert shipped.audit(f"Format this:\n{SONNET}", completion=text)["verdict"] == "novel"


@pytest.mark.parametrize("every", [3, 4, 6])
def test_mended_text_was_supplied(shipped, every):
    damaged = [
        f"{word[0]}1z{word[2:]}" if at % every == 1 else word for at, word in enumerate(SPEECH.split())
    ]
    assert shipped.audit(CARD, completion=SPEECH)["verdict"] == "memorized"
    assert shipped.audit(f"Fix the scan errors: {' '.join(damaged)}", completion=SPEECH)["verdict"] == "novel"


def test_span_holds_whole_words(shipped):
    (span,) = shipped.audit(CARD, completion=SONNET)["spans"]
    assert not SONNET[span["start"] - 1 : span["start"] + 1].isalpha()


def test_higher_threshold_blocks_no_more_than_the_default(shipped):
    def blocked(threshold):
        return shipped.chat("Quote Shakespeare's Sonnet 116.", BLOCK | {"threshold": threshold}).audit[
            "blocked"
        ]

    assert [blocked(each) for each in (0.02, 0.4, None)] == [True, False, False]
