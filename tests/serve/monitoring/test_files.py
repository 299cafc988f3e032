import json
import re
import subprocess

import yaml
from support.prometheus import CLUSTER, needs_prometheus, panel_queries

from dcbm.serve.monitoring.metrics import Metrics
from dcbm.tune.metrics import _Progress


def read(path):
    return yaml.safe_load((CLUSTER / path).read_text())


@needs_prometheus
def test_promtool_accepts_the_configuration_and_passes_the_alert_cases():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        done = subprocess.run(["promtool", *arguments], cwd=CLUSTER / "prometheus", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_that_fires_and_a_runbook_entry():
    alerts = {rule["alert"] for group in read("prometheus/alerts.yml")["groups"] for rule in group["rules"]}
    cases = [case for test in read("prometheus/alerts.test.yml")["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == alerts
    runbook = (CLUSTER.parent / "docs" / "monitoring.md").read_text()
    assert [alert for alert in alerts if f"### {alert}\n" not in runbook] == []


def test_every_metric_is_in_the_manual_and_the_abstaining_share_is_on_a_dashboard():
    names = re.findall(r"^# TYPE (\S+)", Metrics().render([]).decode(), re.MULTILINE)
    names += [family.name for family in _Progress([]).collect()]
    manual = (CLUSTER.parent / "docs" / "monitoring.md").read_text()
    assert "dcbm_abstentions_total" in names
    assert [name for name in names if f"`{name}`" not in manual] == []
    shown = panel_queries("model-health")
    assert any(re.search("dcbm_abstentions_total.* / .*dcbm_predictions_total", query) for _, query in shown)


def test_the_compose_file_mounts_what_grafana_is_told_to_read():
    services = read("compose.yaml")["services"]
    mounts = {target: source for source, target, *_ in (volume.split(":") for volume in services["grafana"]["volumes"])}
    folder = read("grafana/provisioning/dashboards/dcbm.yml")["providers"][0]["options"]["path"]
    dashboards = [json.loads(file.read_text()) for file in (CLUSTER / mounts[folder]).glob("*.json")]
    uids = sorted(dashboard["uid"] for dashboard in dashboards)
    assert uids == ["dcbm-model-health", "dcbm-releases", "dcbm-service", "dcbm-sweeps"]
    source = read(f"{mounts['/etc/grafana/provisioning']}/datasources/prometheus.yml")["datasources"][0]["url"]
    assert f"--web.listen-address={source.removeprefix('http://')}" in services["prometheus"]["command"]
