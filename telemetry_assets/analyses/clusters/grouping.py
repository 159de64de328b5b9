"""k-means with k by silhouette, a test for whether the groups are real, and the principal components."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

MAX_CLUSTERS, STARTS, MAX_ROUNDS = 8, 4, 20
# Centres are learnt from this many members, and silhouettes, whose cost is quadratic, from fewer.
MAX_FITTED, MAX_SCORED = 3000, 500
# Under this silhouette, by Kaufman and Rousseeuw's usual rule, there is no structure to speak of.
MIN_SILHOUETTE = 0.25
# Centres must differ by this much in some feature, or the groups are too alike to matter.
MIN_DIFFERENCE = 1
# Two centres that differ by less than this in every feature are one group, however tight each is.
TWIN_DIFFERENCE = 0.25
NOISE_DRAWS = 9
# How far, in their own standard deviations, real groups must beat uniform random data.
NOISE_MARGIN = 2.5
# Uniform data cut in two has a gap of 3.5. Fewer members than a pair needs have no spread to speak of.
MIN_GAP, MAX_GAP, MIN_PAIR = 4.5, 100, 6
# Groups smaller than this are never sampled away.
FAR_MEMBERS = 20


class Noise(NamedTuple):
    """The scores that uniform random data can reach."""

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
    from scipy.spatial.distance import pdist
    from sklearn.decomposition import PCA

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
    fits = {size: _k_means(sample, size) for size in sizes}
    fits = {
        k: fit for k, fit in fits.items() if pdist(fit.cluster_centers_, "chebyshev").min() >= TWIN_DIFFERENCE
    } or fits
    silhouettes = {size: _silhouette(sample, fit.labels_) for size, fit in fits.items()}
    best = max(silhouettes, key=lambda size: round(silhouettes[size], 6))
    labels = fits[best].predict(values)
    order = np.argsort(-np.bincount(labels, minlength=best), kind="stable")
    pca = PCA(svd_solver="full").fit(sample)
    plane = np.vstack([pca.components_, np.zeros_like(pca.components_)])[:2]
    return Grouping(
        clusters=np.argsort(order)[labels] + 1,
        centres=fits[best].cluster_centers_[order],
        silhouettes=silhouettes,
        gap=_gap(sample, fits[best]),
        noise=_noise(pca.singular_values_, min(len(sample), MAX_SCORED), best, random),
        components=(values @ plane.T).round(6),
        explained=np.append(pca.explained_variance_ratio_, 0)[:2],
        loadings=plane,
    )


def _k_means(values: Matrix, k: int) -> Any:
    from sklearn.cluster import KMeans

    return KMeans(k, n_init=STARTS, max_iter=MAX_ROUNDS, random_state=0).fit(values)


def _silhouette(values: Matrix, labels: NDArray[np.int64]) -> float:
    from sklearn.metrics import silhouette_score

    # The rows are shuffled already. Every cluster keeps a member, however small it is.
    kept = np.union1d(np.arange(min(len(values), MAX_SCORED)), np.unique(labels, return_index=True)[1])
    return float(silhouette_score(values[kept], labels[kept]))


def _gap(values: Matrix, fit: Any) -> float:
    """How far apart the two least separated clusters are, in their standard deviation along the line between.

    Irrelevant features lower a silhouette, but not this gap.
    """
    labels, centres, gaps = fit.labels_, fit.cluster_centers_, []
    for first, second in combinations(np.unique(labels), 2):
        line, pair = centres[first] - centres[second], np.isin(labels, (first, second))
        if pair.sum() >= MIN_PAIR:
            offsets = (values[pair] - centres[labels[pair]]) @ line
            gaps.append(line @ line / max(np.sqrt(np.mean(offsets**2)), line @ line / MAX_GAP))
    return float(min(gaps, default=0))


def _noise(spreads: Matrix, members: int, k: int, random: np.random.Generator) -> Noise:
    """k-means finds clusters in any data, so score it on uniform random data of the same proportions."""
    clouds = (random.uniform(size=(members, len(spreads))) * spreads for _ in range(NOISE_DRAWS))
    fits = ((cloud, _k_means(cloud, k)) for cloud in clouds)
    scores = np.array([(_silhouette(cloud, fit.labels_), _gap(cloud, fit)) for cloud, fit in fits])
    silhouette, gap = scores.mean(axis=0) + NOISE_MARGIN * scores.std(axis=0, ddof=1)
    return Noise(float(silhouette), max(MIN_GAP, float(gap)))
