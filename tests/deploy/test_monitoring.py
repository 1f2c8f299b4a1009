"""The rules and the dashboard, against a real Prometheus that scrapes a live server."""

import json
import math
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.deploy.tools import DEPLOY, Stack, output, render, running
from tests.processes import fetch, free_port, serve_stand_in, wait_until
from tests.programs import need
from worldserve_client import AccessDeniedError, Client

pytestmark = pytest.mark.slow

RULES = DEPLOY / "helm/monitoring/rules.yaml"
RULE_TESTS = Path(__file__).with_name("rules_test.yaml")


def rules(document):
    return [rule for group in document["groups"] for rule in group["rules"]]


def test_promtool_tests_every_alert():
    assert "SUCCESS" in output(need("promtool"), "test", "rules", RULE_TESTS)
    cases = yaml.safe_load(RULE_TESTS.read_text())["tests"]
    fired = {t["alertname"] for case in cases for t in case["alert_rule_test"] if "exp_alerts" in t}
    assert fired == {r["alert"] for r in rules(yaml.safe_load(RULES.read_text())) if "alert" in r}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A configured stack, and a replica that takes its token."""
    need("prometheus")
    stack = Stack(tmp_path_factory.mktemp("stack"))
    stack.configure("play.example.com")
    tokens = stack.folder / "state/tokens"
    with serve_stand_in("--max-sessions", 4, "--token-file", tokens) as replica:
        yield stack, replica


@contextmanager
def prometheus(folder, stack, replica, rule_document, labels):
    """With the stack's own configuration, but quicker. Gives a function that runs a query."""
    config = yaml.safe_load((stack.folder / "prometheus.yaml").read_text())
    config["global"] = dict.fromkeys(config["global"], "250ms")
    targets = [{"targets": [replica.url.split("/")[2]], "labels": labels}]
    files = {"prometheus.yml": config, "rules.yaml": rule_document, "targets.json": targets}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    shutil.copy(stack.folder / "state/scrape-token", folder)
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        status, text = fetch(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, text
        values = [float(series["value"][1]) for series in json.loads(text)["data"]["result"]]
        return list(filter(math.isfinite, values))

    with running(
        need("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
        log=folder / "log",
        ready=lambda: fetch(f"http://{address}/-/ready")[0] == 200 and query("up") == [1],
    ):
        yield query


@pytest.mark.parametrize("target", ["compose", "helm"])
def test_every_query_returns_data(live, tmp_path, target):
    stack, replica = live
    rule_document, labels = yaml.safe_load(RULES.read_text()), {}
    dashboard = RULES.with_name("dashboard.json").read_text()
    if target == "helm":
        objects = render(monitoring={"enabled": True})
        rule_document = objects["PrometheusRule/monitoring"]["spec"]
        (dashboard,) = objects["ConfigMap/monitoring"]["data"].values()
        # As the Prometheus Operator labels a target.
        service = objects["Service/replicas"]["metadata"]
        labels = {"job": service["name"], "namespace": service["namespace"], "pod": "one"}
    panels = {
        panel["title"]: [t["expr"].replace("$__rate_interval", "5m") for t in panel["targets"]]
        for panel in json.loads(dashboard)["panels"]
    }
    # A rule with a misspelt name would pass promtool's tests, and never fire.
    selectors = [s for r in rules(rule_document) for s in re.findall(r"[\w:]+{.*?}", r["expr"])]
    assert len(selectors) >= len(rules(rule_document))

    with (
        prometheus(tmp_path, stack, replica, rule_document, labels) as query,
        Client(replica.address, token=stack.token) as client,
    ):
        with Client(replica.address) as stranger, pytest.raises(AccessDeniedError):
            stranger.open()
        with client.open() as world:
            world.step()
        player = client.open(realtime=True)
        for _ in range(10):
            player.receive()

        wait_until(lambda: query("worldserve:occupancy") == [1 / 4])
        for expression in [*selectors, *(e for panel in panels.values() for e in panel)]:
            print(expression)
            wait_until(lambda expression=expression: query(expression))
        assert [sum(query(e)) for e in panels["Players against capacity"]] == [1, 4]
        assert 0 <= query(*panels["On-time share"])[0] <= 1
        if target == "helm":
            assert query(autoscalers_query()) == [1 / 4]


def autoscalers_query():
    """What prometheus-adapter would ask for the metric that the autoscaler names."""
    objects = render(monitoring={"enabled": True}, replicas={"autoscaling": {"enabled": True}})
    (metric,) = objects["HorizontalPodAutoscaler/replicas"]["spec"]["metrics"]
    adapter = yaml.safe_load((DEPLOY / "helm/prometheus-adapter.yaml").read_text())
    (rule,) = adapter["rules"]["custom"]
    assert rule["name"]["as"] == metric["pods"]["metric"]["name"]
    fields = {
        "Series": rule["seriesQuery"].partition("{")[0],
        "LabelMatchers": 'namespace="play",pod=~"one|two"',
        "GroupBy": "pod",
    }
    return re.sub(r"<<\.(\w+)>>", lambda field: fields[field[1]], rule["metricsQuery"])
