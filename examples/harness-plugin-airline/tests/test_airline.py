"""Each rule's own examples are run by `harness conform`. This also tries one in a whole run."""

from harness_host import tool
from harness_host.testing import call

TRIP = {"user_id": "ann_1", "cabin": "economy", "insurance": "yes", "created_at": "2024-05-01T09:00:00", "flights": []}
CANCEL = call("cancel_reservation", reservation_id="R1")


def test_an_insured_trip_is_cancelled_only_for_a_covered_reason(harness):
    cancelled = []

    @tool(effects=["read"])
    def get_reservation_details(reservation_id: str):
        return {"reservation_id": reservation_id, **TRIP}

    @tool(effects=["network"])
    def cancel_reservation(reservation_id: str):
        cancelled.append(reservation_id)

    options = {"tools": [get_reservation_details, cancel_reservation], "session": "s", "store": harness.home / "db"}
    script = [call("get_reservation_details", reservation_id="R1"), CANCEL, "Why do you cancel?"]
    harness.use("kit", "airline").run(script, "I am ann_1. Cancel R1.", **options).assert_model_saw("health or weather")
    assert cancelled == []
    harness.run([CANCEL, "It is cancelled."], "I am sick.", **options).assert_completed()
    assert cancelled == ["R1"]


def test_the_pack_conforms(harness):
    report = harness.cli("conform", "airline")
    assert report.returncode == 0, report.stdout + report.stderr
