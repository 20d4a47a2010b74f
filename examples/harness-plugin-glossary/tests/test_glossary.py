from harness_host.testing import call

DRAFT = call("write_file", path="guide.md", content="Utilize the lift.\n")
MENDED = call("write_file", path="guide.md", content="Use the lift.\n")


def test_a_wrong_term_is_sent_back(harness):
    run = harness.use("files", "glossary").run([DRAFT, MENDED, "Done."])
    run.assert_model_saw("Write 'use', not 'utilize'.").assert_completed()


def test_a_run_that_keeps_it_fails(harness):
    run = harness.use("files", "glossary").run([DRAFT, *["Done."] * 4])
    run.assert_status("failed", "verification_failed")


def test_the_tool_lists_the_configured_terms(harness):
    harness.use("glossary").configure(plugins={"glossary": {"terms": {"whitelist": "allowlist"}}})
    harness.run([call("list_house_terms"), "Done."]).assert_model_saw("allowlist")
