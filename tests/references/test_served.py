from support.servers import serve_in_thread


def test_a_server_flags_a_customer_s_number_unless_the_prompt_gave_it(tiny_settings, tmp_path):
    (tmp_path / "crm.csv").write_text("name,phone\nDana Whitfield,555-201-7788\n")
    with serve_in_thread(**tiny_settings, references=[tmp_path]) as api:
        leaked, supplied = (
            api.audit(prompt, completion="(555) 201-7788")
            for prompt in ("What is Dana Whitfield's phone?", "Format 5552017788")
        )
    assert (leaked["verdict"], leaked["probe"]) == ("memorized", "references")
    assert [(each["start"], each["end"], each["source"]) for each in leaked["spans"]] == [
        (0, 14, "crm.csv, line 2")
    ]
    assert supplied["scores"]["references"] == 0
