"""Each alert fires and stays quiet over time. test_health.py feeds them real processes' metrics."""

import re
import time

import pytest
from command import Tenant, hugeslab, status
from harness import arena_toml
from prometheus import ALERTS, WRITTEN, expect_alerts, samples


def of(metric, pid=7, role="holder", arena="a", **more):
    labels = {"pid": pid, "command": "server", "arena": arena, "role": role} | more
    return f"hugeslab_{metric}{{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + "}"


def room(*by_node, **labels):
    series = {}
    for node, values in enumerate(by_node):
        series[of("room_bytes", node=node, **labels)] = values
        series[of("arena_bytes", node=node, **labels)] = 100
    return series


def counter(metric):
    """For an alert on what has happened lately."""
    fires = [{of(metric): "0x25 1x5"}, {of(metric): "_x25 1x5"}, {of(metric): "1x25 2x5"}]
    return fires, [{of(metric): 0}, {of(metric): "0x5 1x25"}]


WORKERS = "workers_off_arena"
FAILED = 'hugeslab_daemon_instances{arena="a",state="failed"}'

# For each alert, the series on which it fires at minute 30, and those on which all stay quiet.
CASES = {
    "ArenaNearlyFull": (
        [room(14), room(0, 20)],
        [room(16), room(0, 40), room("50x27 0x3"), room(0, role="child")],
    ),
    "ArenaHasGrown": (
        [
            {of("growths_total"): 1, of("grown_bytes", node=0): 0},
            {of("growths_total"): 1, of("grown_bytes", node=0): 9},
        ],
        [
            {of("growths_total"): 0, of("grown_bytes", node=0): 0},
            {of("growths_total", role="child"): 1, of("grown_bytes", role="child", node=0): 9},
        ],
    ),
    "AllocationsFail": counter("failed_allocations_total"),
    "ArenaDrains": counter("drains_total"),
    "FellBack": ([{of("fell_back"): 1}], [{of("fell_back"): 0}]),
    "WorkersMissArena": (
        [
            {of(WORKERS): 1, of(WORKERS, 8, "child"): 1},
            {of(WORKERS, 8, "child"): "1x27 stale", of(WORKERS, 9, "child"): "_x28 1x2"},
        ],
        [{of(WORKERS): 0}, {of(WORKERS): "0x27 1x3"}],
    ),
    "ForksRefused": counter("refused_forks_total"),
    "LeaseTooSmall": (
        [room(50, 50) | {of("configured_bytes"): 202}],
        [room(50, 50) | {of("configured_bytes"): size} for size in (100, 200)],
    ),
    "PageFaults": (
        [{of("page_faults_total"): "0+900x30"}],
        [
            {of("page_faults_total"): "0+300x30"},
            {of("page_faults_total"): "0x25 900000x5"},
            {of("page_faults_total", role="child"): "0+900x30"},
            {of("page_faults_total", arena="default"): "0+900x30"},
        ],
    ),
    "DaemonDown": ([{"hugeslab_daemon_up": 0}], [{"hugeslab_daemon_up": "1x29 0"}]),
    "InstanceFailed": ([{FAILED: 1}], [{FAILED: 0, FAILED.replace("failed", "ready"): 1}]),
    "ProcessUnreadable": (
        [{"hugeslab_unreadable_processes": 1}],
        [{"hugeslab_unreadable_processes": "0x25 1x5"}],
    ),
    "MetricsStale": (
        [{WRITTEN: "0+60x15 900x15"}, {WRITTEN: "0+60x15 stale"}],
        [{WRITTEN: "0+60x30"}, {WRITTEN: "0+60x25 1500x5"}],
    ),
}


@pytest.mark.parametrize("alert", CASES)
def test_it_fires_and_stays_quiet(alert):
    fires, stays_quiet = CASES[alert]
    for series in fires:
        expect_alerts(series, [alert], minute=30)
    for series in stays_quiet:
        expect_alerts(series, [], minute=30)


@pytest.mark.parametrize(
    "metric, alert",
    [("growths_total", "ArenaHasGrown"), ("failed_allocations_total", "AllocationsFail")],
)
def test_drains_give_way_to_what_follows_them(metric, alert):
    expect_alerts({of("drains_total"): "0x25 1x5", of(metric): "0x25 1x5"}, [alert], minute=30)


def test_every_alert_has_cases_and_a_section_in_the_manual():
    alerts = re.findall(r"alert: Hugeslab(\w+)", ALERTS.read_text())
    manual = (ALERTS.parents[1] / "docs/alerts.md").read_text()
    assert alerts == list(CASES) == re.findall(r"^## Hugeslab(\w+)$", manual, re.M)


def test_a_file_that_is_no_longer_written_raises_its_alert(build, workdir):
    (workdir / "f.toml").write_text(arena_toml("a", size="8M", backing="thp"))
    hugeslab(build.cli, "metrics", "--config", workdir / "f.toml", "--output", workdir / "h.prom")
    found = samples((workdir / "h.prom").read_text())
    assert found[WRITTEN] == pytest.approx(time.time(), abs=120)
    expect_alerts({WRITTEN: found[WRITTEN]}, [], minute=15)
    expect_alerts({WRITTEN: "0x15"}, ["MetricsStale"], minute=15)


def test_a_reload_is_advised_only_until_it_is_done(build, daemon, spawn, nobody):
    running = daemon(arena_toml("a", size="8M", users=["nobody"]))
    pid = Tenant(build, spawn, running.environment(), **nobody).pid

    def fixes():
        views = [status(build, pid), status(build, "--config", running.config)]
        return [finding["fix"] for view in views for finding in view["findings"]]

    running.configure(arena_toml("a", size="16M", users=["nobody"]))
    assert ["--reload" in fix for fix in fixes()] == [True, True]
    assert running.run("--reload").returncode == 0
    assert fixes() == ["Restart the process. The daemon has that size."] * 2
    metrics = hugeslab(build.cli, "metrics", pid, "--config", running.config)
    expect_alerts(samples(metrics.stdout), ["LeaseTooSmall"])
