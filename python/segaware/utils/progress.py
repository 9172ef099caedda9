"""The progress bar for iterating over images."""

from collections.abc import Iterable

from tqdm import tqdm


def track_progress[Item](items: Iterable[Item], total: int, progress: bool) -> Iterable[Item]:
    """Wrap `items` in a progress bar if `progress` is True and stderr is a terminal."""
    return tqdm(items, total=total, unit="image", leave=False, disable=None) if progress else items
