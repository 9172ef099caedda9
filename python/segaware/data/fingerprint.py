"""Database fingerprints, which runs and recipes store to identify their databases."""

import hashlib

from segaware.data.database import Database

_CONTENT_PREFIX = "content:"


def compute_fingerprint(database: Database) -> str:
    """Hash the classes, the void label, and each sample's id, pixels and labels, in order."""
    label_set = database.label_set
    header = label_set.class_names, label_set.void_label, database.instance_labels
    digest = hashlib.sha256(repr(header).encode() + b"".join(database.sample_digests))
    return _CONTENT_PREFIX + digest.hexdigest()


def matches_fingerprint(database: Database, fingerprint: str) -> bool:
    """Compare with a stored fingerprint. Those of release 0.2.0 cover only ids and totals."""
    if fingerprint.startswith(_CONTENT_PREFIX):
        return compute_fingerprint(database) == fingerprint
    info = database.info
    totals = info.label_set.class_names, sorted(info.size_counts.items()), info.class_pixels
    return hashlib.sha256(repr((totals, database.ids)).encode()).hexdigest() == fingerprint
