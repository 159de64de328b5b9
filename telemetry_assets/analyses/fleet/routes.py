"""Which nodegroups a flavor, or a queue with no known flavor, runs on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from telemetry_assets.analyses.fleet.dumps import Dump
from telemetry_assets.analyses.fleet.inventory import Node, fold_keys, nodegroup_in, selects
from telemetry_assets.catalogue.gpu_models import REGISTRY, name_words
from telemetry_assets.catalogue.identity import UNKNOWN
from telemetry_assets.catalogue.metric import folded
from telemetry_assets.settings.fleet import FleetSettings

# Stand-ins for a flavor: the nodegroup that a series names, and a queue whose flavors are not known.
PINNED, FLAVORLESS = "nodegroup:", "queue:"

_CHIPS = frozenset(
    word for name in REGISTRY for word in name_words(name) if word[0].isalpha() and word[1:2].isdigit()
)
_FILLER = frozenset({"gpu", "gpus", "flavor", "queue", "cluster", "cq", "pool", "default", "nodes"})


class Route(NamedTuple):
    """`guess` says what was assumed, if anything was. With no `nodegroups` it is unresolved."""

    nodegroups: tuple[str, ...]
    guess: str | None = None
    by_name: bool = False


def _groups(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(sorted({node.nodegroup for node in nodes}))


class Router:
    """`others` are nodegroups known only by name. `ran_on` gives the nodegroups where a namespace's pods ran."""

    def __init__(
        self,
        nodes: Sequence[Node],
        others: Iterable[str],
        dump: Dump,
        settings: FleetSettings,
        ran_on: Callable[[], Mapping[str, set[str]]],
    ) -> None:
        self._nodes, self._dump, self._settings, self._ran_on = nodes, dump, settings, ran_on
        self.nodegroups = tuple(sorted({*_groups(node for node in nodes if node.counted), *others}))
        self._words: dict[str, frozenset[str]] = defaultdict(
            frozenset, {name: name_words(name) for name in self.nodegroups}
        )
        for node in nodes:
            self._words[node.nodegroup] |= name_words(node.model)

    def routes(self, namespaces: Mapping[str, Iterable[str]]) -> dict[str, Route]:
        """A route for each flavor, given with the namespaces that use it.

        Where several names fit the same several nodegroups, each probably means one, and none is resolved.
        """
        routes = {flavor: self._route(flavor, own) for flavor, own in namespaces.items()}
        claims = Counter(route.nodegroups for route in routes.values() if route.by_name)
        contested = {
            groups for groups, flavors in claims.items() if flavors > 1 and len(set(groups) - {UNKNOWN}) > 1
        }
        return {
            flavor: Route(()) if route.by_name and route.nodegroups in contested else route
            for flavor, route in routes.items()
        }

    def _route(self, flavor: str, namespaces: Iterable[str]) -> Route:
        if flavor.startswith(PINNED):
            return Route((flavor.removeprefix(PINNED),))
        name = flavor.removeprefix(FLAVORLESS)
        what = f"the {'queue' if name != flavor else 'flavor'} {name}"
        if configured := self._settings.nodegroups.get(name):
            return Route(configured)
        if flavor in self._dump.flavors and (labelled := self._by_labels(flavor)):
            return labelled
        if not self.nodegroups:
            return Route((flavor,) if name == flavor else ())
        chips = name_words(name) & _CHIPS
        fitting = [
            group
            for group in self.nodegroups
            if not chips or not self._words[group] & _CHIPS or chips & self._words[group]
        ]
        if len(self.nodegroups) == 1:
            return Route(tuple(fitting))
        if named := self._by_name(name, fitting):
            exact = [folded(group) for group in named] == [folded(name)]
            return Route(
                named,
                None if exact else f"By its name, {what} is taken to run on {' and '.join(named)}.",
                True,
            )
        ran_on = self._ran_on()
        seen = tuple(
            sorted({group for namespace in (*namespaces, name) for group in ran_on.get(namespace, ())})
        )
        return Route(
            seen, f"From where its namespaces' pods ran, {what} is taken to run on {' and '.join(seen)}."
        )

    def _by_labels(self, flavor: str) -> Route | None:
        """kube-state-metrics exports only the node labels that it is told to, so some may be out of sight."""
        wanted = fold_keys(self._dump.flavors[flavor].node_labels)
        if not wanted:
            return Route(self.nodegroups or (flavor,))
        named = nodegroup_in(wanted, self._settings)
        visible = {
            key: value for key, value in wanted.items() if any(key in node.labels for node in self._nodes)
        }
        if visible and (groups := _groups(node for node in self._nodes if selects(visible, node))):
            guess = f"The flavor {flavor} is matched on only some of its node labels."
            return Route(groups, guess if visible != wanted and len(groups) > 1 else None)
        if visible or named in self.nodegroups or not self.nodegroups:
            # With no node that fits, this may be a nodegroup that has been scaled to nothing.
            return Route((named or flavor,))
        by_value = next(
            filter(None, (self._by_name(value, self.nodegroups) for value in wanted.values())), ()
        )
        guess = (
            f"By its node labels' values, the flavor {flavor} is taken to run on {' and '.join(by_value)}."
        )
        return Route(by_value, guess) if by_value else None

    def _by_name(self, name: str, groups: Sequence[str]) -> tuple[str, ...]:
        """The nodegroups of that name, else with a label of that value, else sharing most of its words."""
        if same := [group for group in groups if folded(group) == folded(name)]:
            return tuple(same)
        labelled = _groups(node for node in self._nodes if name in node.labels.values())
        if labelled and labelled != self.nodegroups:
            return labelled
        words = name_words(name) - _FILLER

        def fit(group: str) -> int:
            shared, own = words & self._words[group], name_words(group) - _FILLER
            return len(shared) if shared & _CHIPS or words == shared or (own and own <= words) else 0

        best = max(map(fit, groups), default=0)
        # A node that lost its nodegroup label is matched by its model alone.
        unlabelled = [UNKNOWN] if UNKNOWN in groups and words & _CHIPS & self._words[UNKNOWN] else []
        return tuple(sorted({*(group for group in groups if best and fit(group) == best), *unlabelled}))
