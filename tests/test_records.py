import copy
import pickle
from dataclasses import FrozenInstanceError, replace

import pytest

from harness_host import Ask, Fail, Finding, Key, Message, Warn


def test_records_compare_hash_and_print_as_dataclasses_do():
    assert Fail("No.") == Fail("No.") and Fail("No.") not in (Warn("No."), Fail("Yes."), "No.")
    assert Ask("May I?") != Ask("May I?", remember=True)
    assert {Key("a"): 1}[Key[int]("a")] == 1
    assert repr(Fail("No.", "line 3")) == "Fail(message='No.', place='line 3', subject=None)"
    with pytest.raises(FrozenInstanceError):
        Fail().message = "Yes."
    with pytest.raises(TypeError, match="unhashable"):
        hash(Finding("rule", "answer", "pass"))


def test_a_messages_cache_is_no_part_of_its_value():
    message = Message("user", "Hello.")
    message.cache["size"] = 6
    assert message == replace(message) == copy.deepcopy(message) == pickle.loads(pickle.dumps(message))
    assert hash(message) == hash(replace(message)) and "cache" not in repr(message)
