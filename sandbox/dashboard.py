"""Writes worldstack/k8s/monitoring/dashboard.json with Grafana's own library, which users then need not install."""

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DataSourceRef, VariableRefresh

from worldstack.k8s.monitoring.manifests import DASHBOARD_FILE

_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
_GAME = '{game="$game"}'


def _each_world(metric: str) -> str:
    return f"max by (world) (worldstack_{metric}{_GAME})"


def _rate(metric: str, total: str = "sum") -> str:
    return f"{total}(rate(worldstack_{metric}{_GAME}[$__rate_interval]))"


def _increase(metric: str) -> str:
    return f"max by (world) (increase(worldstack_{metric}{_GAME}[$__rate_interval]))"


# Each panel's title, unit and queries by legend.
_NUMBERS = [
    ("Worlds open", "none", {"open": f"sum({_each_world('world_open')})"}),
    ("Oldest save", "s", {"age": f"time() - min({_each_world('snapshot_timestamp_seconds')})"}),
    ("Last backup", "s", {"age": f"min(worldstack_backup_age_seconds{_GAME})"}),
    ("Last drill", "s", {"age": f"min(worldstack_drill_age_seconds{_GAME})"}),
    ("Open streams", "none", {"streams": f"sum(worldstack_gate_open_streams{_GAME})"}),
    ("Wipes healed", "none", {"wipes": f"sum(worldstack_wipes_healed_total{_GAME})"}),
]
_GRAPHS = [
    (
        "Requests",
        "reqps",
        {
            name: _rate(f"gate_{prefix}requests_total")
            for name, prefix in (("all", ""), ("held", "held_"), ("failed", "failed_"))
        },
    ),
    (
        "Ticks a second",
        "none",
        {"{{world}}": _each_world("tick_rate"), "{{world}}, wanted": _each_world("wanted_tick_rate")},
    ),
    ("Players connected", "none", {"{{world}}": _each_world("players")}),
    ("Play that a crash would lose", "s", {"{{world}}": _each_world("unsaved_seconds")}),
    ("Crashes", "none", {"{{world}}": _increase("crashes_total")}),
    ("Refused requests", "reqps", {name: _rate(f"gate_{name}_requests_total") for name in ("limited", "blocked")}),
    ("Size of each world", "bytes", {"{{world}}": _each_world("world_bytes")}),
    ("Handovers", "none", {"{{world}}": _increase("handovers_total")}),
    (
        "Pause of a handover",
        "s",
        {"{{world}}": f"{_increase('handover_pause_seconds_total')} / {_increase('handovers_total')}"},
    ),
]


def as_json() -> str:
    board = (
        dashboard.Dashboard("worldstack")
        .uid("worldstack")
        .refresh("30s")
        .time("now-3h", "now")
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(
            dashboard.QueryVariable("game")
            .datasource(_SOURCE)
            .query("label_values(worldstack_world_open, game)")
            .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        )
    )
    for kind, panels, width, height in ((stat, _NUMBERS, 4, 4), (timeseries, _GRAPHS, 12, 8)):
        for title, unit, queries in panels:
            panel = kind.Panel().title(title).unit(unit).datasource(_SOURCE).span(width).height(height)
            for letter, (legend, query) in zip("ABC", queries.items(), strict=False):
                panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend))
            board.with_panel(panel)
    return str(JSONEncoder(sort_keys=True).encode(board.build())) + "\n"


if __name__ == "__main__":
    DASHBOARD_FILE.write_text(as_json(), encoding="utf-8")
