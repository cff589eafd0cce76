"""A test runner for Django's suite that records each outcome."""

import json
import os
import unittest

from django.test.runner import DiscoverRunner
from django.test.utils import iter_test_cases
from upstream_record import record


class Result(unittest.TextTestResult):
    def addSuccess(self, test):
        super().addSuccess(test)
        record(test.id(), "passed")

    def addSkip(self, test, reason):
        super().addSkip(test, reason)
        record(test.id(), "skipped")

    def addError(self, test, err):
        super().addError(test, err)
        record(test.id(), "failed")

    def addFailure(self, test, err):
        super().addFailure(test, err)
        record(test.id(), "failed")

    def addSubTest(self, test, subtest, err):
        super().addSubTest(test, subtest, err)
        if err is not None:
            record(test.id(), "failed")


class Runner(DiscoverRunner):
    def get_resultclass(self):
        return Result

    def build_suite(self, *args, **kwargs):
        left_out = json.loads(os.environ["UPSTREAM_LEFT_OUT"])
        tests = iter_test_cases(super().build_suite(*args, **kwargs))
        return self.test_suite(test for test in tests if not any(part in test.id() for part in left_out))
