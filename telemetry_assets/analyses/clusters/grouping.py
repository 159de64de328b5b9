"""k-means with k by silhouette, a test for whether the groups are real, and the principal components."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

MAX_CLUSTERS = 8
# Centres are learnt from this many members, and silhouettes, which cost the square, taken on fewer.
MAX_FITTED, MAX_SCORED = 3000, 500
# Under this silhouette, by Kaufman and Rousseeuw's usual rule, there is no structure to speak of.
MIN_SILHOUETTE = 0.25
STARTS, MAX_ROUNDS = 4, 20
# Centres that move less than this many standard deviations in a round have settled.
SETTLED = 1e-3
# Centres must differ by this much in some feature, or the groups are too alike to matter.
MIN_DIFFERENCE = 1
# Two centres that differ by less than this in every feature are one group, however tight each is.
TWIN_DIFFERENCE = 0.25
NOISE_DRAWS = 9
# How far, in their own standard deviations, real groups must beat featureless clouds.
NOISE_MARGIN = 2.5
# An even cloud cut in two has a gap of 3.5. Fewer members than a pair needs have no spread to speak of.
MIN_GAP, MAX_GAP, MIN_PAIR = 4.5, 100, 6
# Groups smaller than this are never sampled away.
FAR_MEMBERS = 20


class Noise(NamedTuple):
    """What a featureless cloud can reach."""

    silhouette: float
    gap: float


@dataclass(frozen=True)
class Grouping:
    """Clusters are numbered from 1 by falling size."""

    clusters: NDArray[np.int64]
    centres: Matrix
    silhouettes: dict[int, float]
    gap: float
    noise: Noise
    components: Matrix
    explained: Matrix
    loadings: Matrix

    @property
    def k(self) -> int:
        return len(self.centres)

    @property
    def silhouette(self) -> float:
        return self.silhouettes[self.k]

    @property
    def distinct(self) -> bool:
        beats_noise = self.silhouette > self.noise.silhouette or self.gap > self.noise.gap
        matters = bool(np.ptp(self.centres, axis=0).max() >= MIN_DIFFERENCE)
        return self.silhouette > MIN_SILHOUETTE and beats_noise and matters


def group(values: Matrix, k: int | None) -> Grouping:
    """Cluster standardized values, which hold at least two different rows. `k` is lowered to what they allow."""
    random = np.random.default_rng(0)
    sample = values[random.permutation(len(values))[:MAX_FITTED]]
    if len(values) > MAX_FITTED:
        sample = np.vstack([sample, values[np.argsort(np.square(values).sum(axis=1))[-FAR_MEMBERS:]]])
    different = len(np.unique(sample.round(9), axis=0))
    sizes = (
        [min(k, different, len(sample) - 1)]
        if k
        else range(2, min(MAX_CLUSTERS, different, len(sample) // 3) + 1)
    )
    fits = {size: _k_means(sample, size, random) for size in sizes}
    fits = {size: centres for size, centres in fits.items() if not _has_twins(centres)} or fits
    silhouettes = {size: _silhouette(sample, centres) for size, centres in fits.items()}
    best = max(silhouettes, key=lambda size: round(silhouettes[size], 6))
    labels = _nearest(values, fits[best])
    order = np.argsort(-np.bincount(labels, minlength=best), kind="stable")
    _, singular, axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    plane = np.vstack([axes, np.zeros_like(axes)])[:2]
    return Grouping(
        clusters=np.argsort(order)[labels] + 1,
        centres=fits[best][order],
        silhouettes=silhouettes,
        gap=_gap(sample, fits[best]),
        noise=_noise(singular, min(len(sample), MAX_SCORED), best, random),
        components=(values @ plane.T).round(6),
        explained=np.append(singular**2 / np.sum(singular**2), 0)[:2],
        loadings=plane,
    )


def _has_twins(centres: Matrix) -> bool:
    return any(np.abs(first - second).max() < TWIN_DIFFERENCE for first, second in combinations(centres, 2))


def _squared_distances(points: Matrix, others: Matrix) -> Matrix:
    squares = np.square(points).sum(axis=1)[:, None] + np.square(others).sum(axis=1)
    return np.maximum(squares - 2 * points @ others.T, 0)


def _nearest(values: Matrix, centres: Matrix) -> NDArray[np.intp]:
    return (np.square(centres).sum(axis=1) - 2 * values @ centres.T).argmin(axis=1)


def _k_means(values: Matrix, k: int, random: np.random.Generator) -> Matrix:
    """The best centres of some starts. Importing scikit-learn for this would take longer than all the fits."""
    tries = [_settled(values, _spread_out(values, k, random)) for _ in range(STARTS)]
    return min(tries, key=lambda centres: round(_squared_distances(values, centres).min(axis=1).sum(), 6))


def _spread_out(values: Matrix, k: int, random: np.random.Generator) -> Matrix:
    """k-means++: each centre is drawn by its squared distance from those before it."""
    centres = [values[random.integers(len(values))]]
    distances = np.full(len(values), np.inf)
    while len(centres) < k:
        distances = np.minimum(distances, np.square(values - centres[-1]).sum(axis=1))
        centres.append(values[random.choice(len(values), p=distances / distances.sum())])
    return np.array(centres)


def _settled(values: Matrix, centres: Matrix) -> Matrix:
    """Lloyd's iteration, which stops before it would empty a cluster."""
    members = np.eye(len(centres))[_nearest(values, centres)]
    for _ in range(MAX_ROUNDS):
        moved = members.T @ values / members.sum(axis=0).clip(1)[:, None]
        members = np.eye(len(centres))[_nearest(values, moved)]
        if np.abs(moved - centres).max() < SETTLED or not members.any(axis=0).all():
            break
        centres = moved
    return centres


def _silhouette(values: Matrix, centres: Matrix) -> float:
    labels = _nearest(values, centres)
    # The rows are shuffled already. Every cluster keeps a member, however small it is.
    kept = np.union1d(np.arange(min(len(values), MAX_SCORED)), np.unique(labels, return_index=True)[1])
    members = labels[kept, None] == np.unique(labels)
    if members.shape[1] < 2:
        return 0.0
    sizes, totals = members.sum(axis=0), np.sqrt(_squared_distances(values[kept], values[kept])) @ members
    fellows = members @ sizes - 1
    within, between = totals[members] / fellows.clip(1), np.where(members, np.inf, totals / sizes).min(axis=1)
    return float(np.mean((fellows > 0) * (between - within) / np.maximum(within, between).clip(1e-12)))


def _gap(values: Matrix, centres: Matrix) -> float:
    """How far apart the two least separated clusters are, in their standard deviation along the line between.

    Features that have nothing to do with the groups wear a silhouette down, but not this.
    """
    labels, gaps = _nearest(values, centres), []
    for first, second in combinations(np.unique(labels), 2):
        line, pair = centres[first] - centres[second], np.isin(labels, (first, second))
        if pair.sum() >= MIN_PAIR:
            offsets = (values[pair] - centres[labels[pair]]) @ line
            gaps.append(line @ line / max(np.sqrt(np.mean(offsets**2)), line @ line / MAX_GAP))
    return float(min(gaps, default=0))


def _noise(spreads: Matrix, members: int, k: int, random: np.random.Generator) -> Noise:
    """k-means cuts any cloud into pieces. See how well it does on even clouds of the same proportions."""
    clouds = (random.uniform(size=(members, len(spreads))) * spreads for _ in range(NOISE_DRAWS))
    fits = ((cloud, _k_means(cloud, k, random)) for cloud in clouds)
    scores = np.array([(_silhouette(*fit), _gap(*fit)) for fit in fits])
    silhouette, gap = scores.mean(axis=0) + NOISE_MARGIN * scores.std(axis=0, ddof=1)
    return Noise(float(silhouette), max(MIN_GAP, float(gap)))
