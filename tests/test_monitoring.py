"""The example dashboard and alerts, evaluated by promtool on what a running sidecar exposes."""

import json
import re
import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.engine import Json, ScriptedEngine
from tests.support.serving import CALL_OPENS, ROOT, TOOLS, chat, eventually, sidecar_for

ALERTS = ROOT / "examples" / "monitoring" / "alerts.yml"
DASHBOARD = json.loads((ALERTS.parent / "dashboard.json").read_text())
VARIABLES = {"$instance": ".*", "$model": ".*", "$__rate_interval": "5m", "$__range": "30m"}

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from the prometheus package")


def promtool(*arguments, given=None):
    result = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


async def scrapes(rules):
    """Of a sidecar while all is well, and then once everything has gone wrong."""
    rules.write_text("default thinking on")
    async with ScriptedEngine() as engine, sidecar_for(engine.url, rules=rules) as client:

        async def reload(text):
            rules.write_text(text)
            count = await client.metric("sidecar_rule_reloads_total")
            client.sidecar.rules.request_reload()
            await eventually(lambda: exceeds("sidecar_rule_reloads_total", count))

        async def exceeds(metric, value):
            return await client.metric(metric) > value

        async def engine_is_down():
            return not await exceeds("sidecar_engine_up", 0)

        engine.say("Hm.", "</think>", "Hello")
        await client.ask(chat("\ud83d", stream=True, stream_options={"include_usage": True}))
        await client.counted("ok")
        well = (await client.get("/_sidecar/metrics")).data.decode()
        for pieces in (["Hm."], ["</think>", CALL_OPENS]):
            engine.say(*pieces, finish="length")
            await client.ask(chat(tools=TOOLS))
        engine.say("Hm.", "</think>")  # an empty answer, which costs a second generation
        await client.ask(chat())
        engine.script(Json({}, 503))
        await client.ask(chat())
        await reload("reasoning_grammar engine")
        await reload("broken")
        await engine.stop()
        await eventually(engine_is_down)
        return well, (await client.get("/_sidecar/metrics")).data.decode()


def series(scrape, instance, up):
    """An hour in which each counter gains its scraped value every minute."""
    target = {"job": "reasoning-sidecar", "instance": instance}
    samples = [("up", {}, f"{up}+0x60")]
    for family in text_string_to_metric_families(scrape):
        for sample in family.samples:
            values = f"{sample.value:f}+0x60" if family.type == "gauge" else f"0+{sample.value:f}x60"
            samples.append((sample.name, sample.labels, values))
    return [{"series": name + selector(labels | target), "values": values} for name, labels, values in samples]


def selector(labels):
    return "{" + ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items()) + "}"


def gives(expression, *label_sets):
    samples = [{"labels": selector(labels), "value": 1} for labels in label_sets]
    return {"expr": expression, "eval_time": "50m", "exp_samples": samples}


async def test_every_panel_has_data_and_every_alert_fires_only_when_things_go_wrong(tmp_path):
    well, unwell = await scrapes(tmp_path / "site.rules")
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    panels = [gives(f"group({re.sub(r'[$][a-z_]+', lambda found: VARIABLES[found[0]], each)})", {}) for each in queries]
    firing = 'group by (alertname) (ALERTS{alertstate="firing"})'
    alerts = [{"alertname": name} for name in re.findall(r"alert: (\w+)", ALERTS.read_text())]
    tests = [
        {"input_series": series(well, "a", up=1), "promql_expr_test": [gives(firing)]},
        {
            "input_series": series(well, "a", up=1) + series(unwell, "b", up=0),
            "promql_expr_test": [gives(firing, *alerts), *panels],
        },
    ]
    suite = {"rule_files": [str(ALERTS)], "tests": [{"interval": "1m", **test} for test in tests]}
    (tmp_path / "suite.yml").write_text(json.dumps(suite))

    promtool("check", "rules", ALERTS)
    promtool("check", "metrics", given=unwell)
    promtool("test", "rules", tmp_path / "suite.yml")
