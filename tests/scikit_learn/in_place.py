"""A pytest plugin that runs scikit-learn's own tests on Tercet's classes: `make sklearn-tests`.

While a test module is imported, each name that Tercet also exports gives Tercet's class.
scikit-learn's own modules are imported first, so they keep theirs. A test counts only if it fits
one of Tercet's. The files in `differences/` name the tests that fail on purpose, with the reasons.

Tercet words its own messages. A test that gets the error or warning that it expects, in other
words, runs on to its end and is counted apart.
"""

import collections
import contextlib
import fnmatch
import functools
import inspect
import re
import sys
import tomllib
import types
from pathlib import Path
from unittest import mock

import pytest
import sklearn.experimental.enable_halving_search_cv
import sklearn.experimental.enable_iterative_imputer
from sklearn.utils.discovery import all_estimators, all_functions

import tercet

THEIRS = dict(each for each in [*all_estimators(), *all_functions()] if each[0] in tercet.__all__)
OURS = {name: getattr(tercet, name) for name in THEIRS}
_EVERY_ESTIMATOR = {
    kind: all_estimators(kind)
    for kind in (None, "classifier", "regressor", "transformer", "cluster")
}
DIFFERENCES = [
    difference
    for path in sorted(Path(__file__).with_name("differences").glob("*.toml"))
    for difference in tomllib.loads(path.read_text())["difference"]
]
VERDICTS = {
    "passed": "Passed",
    "reworded": "Passed but for a message's words",
    "deliberate": "Deliberate differences",
    "private": "Use private parts",
    "failed": "Failed",
}
_PRIVATE = re.compile(r"(has no|does not have the) attribute '_\w+'")
_seen = set()  # what the running test has met: "fit" and "reworded"


def _noticing_fits(function):
    @functools.wraps(function)
    def fit(*arguments, **options):
        _seen.add("fit")
        return function(*arguments, **options)

    return fit


def _in_any_words(expect):
    @contextlib.contextmanager
    def compare_words(expected, match):
        with expect(expected) as caught:
            yield caught
        error = getattr(caught, "value", None)
        messages = [error] if error else [warning.message for warning in caught]
        if not any(re.search(match, str(message)) for message in messages):
            assert not error or isinstance(error, tercet.TercetError), f"Not meant: {error!r}"
            _seen.add("reworded")

    def expect_loosely(*arguments, match=None, **options):
        return compare_words(*arguments, match) if match else expect(*arguments, **options)

    return expect_loosely


def pytest_configure():
    for name, ours in OURS.items():
        if not inspect.isclass(ours):
            OURS[name] = _noticing_fits(ours)
        for method in ("fit", "partial_fit", "fit_transform", "fit_predict"):
            if inspect.isfunction(found := inspect.getattr_static(ours, method, None)):
                setattr(ours, method, _noticing_fits(found))


def _all_with_ours(type_filter=None):
    return [(name, OURS.get(name, theirs)) for name, theirs in _EVERY_ESTIMATOR[type_filter]]


@contextlib.contextmanager
def _names_replaced(where_defined):
    with contextlib.ExitStack() as stack:
        for module in (sklearn.utils, sklearn.utils.discovery):
            stack.enter_context(mock.patch.object(module, "all_estimators", _all_with_ours))
        for name, theirs in THEIRS.items():
            public, home = theirs.__module__.partition("._")[0], theirs.__module__
            for module in {public, home} if where_defined else {public} - {home}:
                stack.enter_context(mock.patch.object(sys.modules[module], name, OURS[name]))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    is_module = isinstance(collector, pytest.Module)
    with _names_replaced(where_defined=True) if is_module else contextlib.nullcontext():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    _seen.clear()
    loose = {name: _in_any_words(getattr(pytest, name)) for name in ("raises", "warns")}
    with _names_replaced(where_defined=False), mock.patch.multiple(pytest, **loose):  # `svm.SVC`
        return (yield)


def _reaches_ours(value, module, visited):
    """Say if a value is, holds or names one of ours, through the test module's own helpers."""
    if id(value) in visited:
        return False
    visited[id(value)] = value
    if (value if inspect.isclass(value) else type(value)).__module__.startswith("tercet"):
        return True
    if isinstance(value, str):
        return value in OURS
    inner = []
    if isinstance(value, types.CodeType):
        inner = [*value.co_names, *map(vars(module).get, value.co_names)]
        inner += [each for each in value.co_consts if isinstance(each, types.CodeType)]
    elif inspect.isfunction(value):
        own = inspect.unwrap(value)
        inner = [own.__code__] if own.__module__ == module.__name__ else [own.__name__]
    elif isinstance(value, functools.partial):
        inner = [value.func]
    elif isinstance(value, dict | list | tuple):
        inner = list(value.values() if isinstance(value, dict) else value)[:100]
    elif hasattr(value, "get_params") and not inspect.isclass(value):
        inner = list(vars(value).values())
    return any(_reaches_ours(each, module, visited) for each in inner)


def pytest_collection_modifyitems(config, items):
    kept, others = [], []
    for item in items:
        parts = [item.function, item.callspec.params if hasattr(item, "callspec") else {}]
        (kept if _reaches_ours(parts, item.module, {}) else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = kept


def _difference_for(item):
    """A difference lists `FILE::FUNCTION`, or `FILE::FUNCTION[CASE]`. Either may hold `*`."""
    names = [f"{item.path.name}::{name}" for name in (item.name, item.originalname)]
    for difference in DIFFERENCES:
        if any(fnmatch.filter(names, each.replace("[", "[[]")) for each in difference["tests"]):
            return difference
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    report.subject = item.module.__name__.replace(".tests.test_", ".").split(".")[1]
    if report.passed and call.when == "call" and "fit" in _seen:
        report.verdict = "reworded" if "reworded" in _seen else "passed"
    elif report.failed:
        report.verdict, difference = "failed", _difference_for(item)
        error = call.excinfo and call.excinfo.value
        if not difference and isinstance(error, AttributeError) and _PRIVATE.search(str(error)):
            difference = {"reason": str(error), "private": True}
        if difference:
            report.outcome, report.wasxfail = "skipped", difference["reason"]
            report.verdict = "private" if difference.get("private") else "deliberate"
    return report


def pytest_terminal_summary(terminalreporter):
    reports = [each for some in terminalreporter.stats.values() for each in some]
    judged = [report for report in reports if hasattr(report, "verdict")]
    counts = collections.Counter((report.subject, report.verdict) for report in judged)
    counts.update(("All", report.verdict) for report in judged)
    write = terminalreporter.write_line
    write(f"\n| Tests of | {' | '.join(VERDICTS.values())} |\n|{' --- |' * (1 + len(VERDICTS))}")
    for subject in [*sorted({report.subject for report in judged}), "All"]:
        write(f"| {subject} | {' | '.join(f'{counts[subject, each]:,}' for each in VERDICTS)} |")
    reasons = collections.Counter(each.wasxfail for each in judged if each.verdict == "deliberate")
    write("")
    for reason, count in reasons.most_common():
        write(f"{count:>5}  {reason}")
