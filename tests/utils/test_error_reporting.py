"""Combining errors into one message."""

import pickle

import pytest

from segaware.utils.error_reporting import raise_collected_errors
from segaware.utils.errors import FileError, UserError
from segaware.utils.worker_pool import capture_user_error


def test_raise_collected_errors_groups_by_cause_even_if_paths_contain_separator():
    repeated = [FileError(f"scan: {index}.png", "is empty") for index in range(4)]
    errors = [UserError("no classes"), *repeated, FileError("ids.txt", "is a duplicate", 7)]
    with pytest.raises(UserError) as raised:
        raise_collected_errors(errors, "nothing was written")
    assert str(raised.value).splitlines() == [
        "6 errors, so nothing was written:",
        "  Each of these 4: is empty",
        *(f"    scan: {index}.png" for index in range(4)),
        "  no classes",
        "  ids.txt, line 7: is a duplicate",
    ]


def test_captured_file_error_keeps_fields_and_drops_traceback():
    def raise_error(path):
        raise FileError(path, "is empty", 2) from ValueError()

    error = capture_user_error(raise_error, "a.txt")
    assert error.__traceback__ is error.__cause__ is None
    restored = pickle.loads(pickle.dumps(error))
    assert (restored.location, restored.cause) == ("a.txt, line 2", "is empty")
