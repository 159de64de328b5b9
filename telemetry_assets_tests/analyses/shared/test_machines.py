import pytest

from telemetry_assets.analyses.shared.machines import machine_names


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["n1", "n1-bmc", "n10"], {"n1-bmc": "n1"}),
        (
            ["n1.example.org", "n1", "idrac-n1.example.org"],
            {"n1.example.org": "n1", "idrac-n1.example.org": "n1"},
        ),
        (["n1.east", "n1.west", "n1"], {}),
        (["10.0.0.1", "10.0.0.2", "10"], {}),
    ],
)
def test_names_are_joined_only_where_they_can_mean_one_machine(hosts, expected):
    assert machine_names(hosts, {}) == expected


def test_a_set_alias_leads_to_the_machine_under_its_shortest_name():
    names = machine_names(["10.0.0.5", "n1", "n1.lan"], {"10.0.0.5": "n1.lan"})
    assert names == {"10.0.0.5": "n1", "n1.lan": "n1"}
