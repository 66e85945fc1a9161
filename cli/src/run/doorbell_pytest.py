"""Fails the test that caused an error finding. `doorbell run` supplies this plug-in to pytest."""

import ctypes

import pytest

# The library is preloaded, unless something between `doorbell run` and here has dropped it.
_turn_to = getattr(ctypes.CDLL(None), "hsa_doorbell_turn_to_test", None)
if _turn_to:
    _turn_to.argtypes, _turn_to.restype = [ctypes.c_char_p], ctypes.c_char_p


def _errors_before(item):
    name = item.nodeid.encode(errors="replace").replace(b"\0", b"(null)") if item else None
    return _turn_to(name).decode(errors="replace") if _turn_to else ""


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    # What comes between tests fails the run, and no test.
    _errors_before(item)
    yield
    _errors_before(None)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    errors = _errors_before(item)
    if not errors:
        return
    if report.failed:
        report.sections.append(("doorbell", errors))
    else:
        # Neither a skip nor an expected failure excuses it.
        report.outcome, report.longrepr = "failed", errors
        vars(report).pop("wasxfail", None)
