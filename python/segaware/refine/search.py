"""A coordinate search over a refiner's settings."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from segaware.refine.refiner import Refiner

# A step must raise the metric by this much. A smaller gain is noise, and may double the run time.
MIN_GAIN = 1e-4


def search_settings(
    initial: Refiner,
    fixed_settings: Collection[str],
    compute_score: Callable[[Refiner], float],
    max_trials: int,
) -> tuple[Refiner, float]:
    """Return the best refiner of at most `max_trials` calls of `compute_score`, and its score.

    Each setting in turn steps up through its `search_space`, or else down, while the score rises.
    The search ends after a round that changes no setting.
    """
    best, scores = initial, {initial: compute_score(initial)}
    settings = [setting for setting in initial.search_space if setting not in fixed_settings]
    previous_best = None
    while best != previous_best:
        previous_best = best
        for setting in settings:
            for candidates in _list_candidates(best, setting):
                origin = best
                for candidate in candidates:
                    if candidate not in scores:
                        if len(scores) >= max_trials:
                            return best, scores[best]
                        scores[candidate] = compute_score(candidate)
                    if scores[candidate] < scores[best] + MIN_GAIN:
                        break
                    best = candidate
                if best != origin:
                    break
    return best, scores[best]


def _list_candidates(refiner: Refiner, setting: str) -> Iterator[list[Refiner]]:
    """Yield the refiners with larger values of `setting`, then with smaller ones, nearest first."""
    space, current = refiner.search_space[setting], getattr(refiner, setting)
    for values in ([v for v in space if v > current], [v for v in space[::-1] if v < current]):
        yield [replace(refiner, **{setting: value}) for value in values]
