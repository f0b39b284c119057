"""The rules under promtool, and the files that must keep step with them."""

import re
from pathlib import Path

import pytest
import yaml

from deploy.generate import generated
from tests.deploy.kubernetes import only, render
from tests.deploy.programs import DEPLOY, output_of, program
from tests.support.binary import ROOT

UNIT_TESTS = Path(__file__).with_name("rules_test.yaml")


def groups(name):
    return yaml.safe_load((DEPLOY / "prometheus" / name).read_text())["groups"]


def test_the_configuration_and_rules_are_valid():
    output_of(program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yaml")


def test_the_rules_pass_their_unit_tests():
    output_of(program("promtool"), "test", "rules", UNIT_TESTS)


def test_every_alert_is_seen_to_fire_and_has_advice():
    alerts = {rule["alert"] for group in groups("alerts.yaml") for rule in group["rules"]}
    tests = yaml.safe_load(UNIT_TESTS.read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == alerts
    manual = (ROOT / "docs/tasks/monitoring.md").read_text()
    assert set(re.findall(r"^\| `(Understory\w+)`", manual, re.MULTILINE)) == alerts


def test_the_operator_gets_the_same_rules():
    resource = only(render("overlays/monitoring"), "PrometheusRule")
    assert resource["spec"]["groups"] == groups("recording.yaml") + groups("alerts.yaml")


@pytest.mark.parametrize("path", generated(), ids=lambda path: path.name)
def test_generated_files_are_current(path):
    assert path.read_text() == generated()[path], "run ./dev python -m deploy.generate"
