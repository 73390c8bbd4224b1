"""Reading `hugeslab metrics`, and putting the shipped alerts to promtool."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from command import hugeslab

ALERTS = Path(__file__).resolve().parents[2] / "config/alerts.yml"
HOSTS = ["plain", "with-node", "with-node-honoring-labels"]
WRITTEN = "hugeslab_metrics_timestamp_seconds"


def samples(text):
    """By name and labels, once promtool has found nothing to say."""
    lint = hugeslab("promtool", "check", "metrics", input=text)
    assert lint.stdout + lint.stderr == ""
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(lines)) == len(lines)
    return {series: json.loads(value) for series, value in lines}


def as_scraped(name, host):
    """With the labels that Prometheus adds. Those of a Kubernetes host clash with our `node`."""
    metric, _, labels = name.removesuffix("}").partition("{")
    added = [f'instance="{host}"', 'job="node"']
    own_node = re.search(r'(?:^|,)(node)="\d+"', labels)
    if host == "with-node" or (host == "with-node-honoring-labels" and not own_node):
        added.append('node="host"')
        if own_node:
            labels = labels[: own_node.start(1)] + "exported_" + labels[own_node.start(1) :]
    return metric + "{" + ",".join(filter(None, [labels, *added])) + "}"


def expect_alerts(series, alerts, minute=9):
    """Just these alerts fire then, once each on each kind of host.

    A series is a constant, or values a minute apart. A real output's time is moved to promtool's
    clock, as if it were written every minute.
    """
    if isinstance(series.get(WRITTEN), int):
        series = series | {WRITTEN: f"0+60x{minute}"}
    values = {k: v if isinstance(v, str) else f"{v}+0x{minute}" for k, v in series.items()}
    expectation = {
        "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
        "eval_time": f"{minute}m",
        "exp_samples": [
            {"labels": f'{{alertname="Hugeslab{name}", instance="{host}"}}', "value": 1}
            for name in alerts
            for host in HOSTS
        ],
    }
    test = {
        "interval": "1m",
        "input_series": [
            {"series": as_scraped(name, host), "values": each}
            for name, each in values.items()
            for host in HOSTS
        ],
        "promql_expr_test": [expectation],
    }
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"rule_files": [str(ALERTS)], "tests": [test]}, file)
        file.flush()
        subprocess.run(["promtool", "test", "rules", file.name], check=True)
