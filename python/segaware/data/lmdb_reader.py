"""Reading an LMDB 0.9 file (64-bit, little-endian) with bounds checks.

liblmdb maps the file and trusts its offsets, so a corrupt page ends the process with SIGBUS. The
C++ counterpart is caffe/util/lmdb_reader.hpp.
"""

import os
import struct
import weakref
from pathlib import Path
from typing import NamedTuple

# MDB_page, MDB_node and MDB_meta of LMDB's mdb.c, without the fields that a reader does not use.
_PAGE_HEADER = struct.Struct("<Q2xHH2x")  # Page number, flags, end of the node pointers.
_NODE = struct.Struct("<IHH")  # Value size and flags (or a child's page number), key size.
_META = struct.Struct("<16xII16xI50xH24xQQ8xQ")
_MAGIC, _VERSION = 0xBEEFC0DE, 1
_BRANCH_PAGE, _LEAF_PAGE, _OVERFLOW_NODE = 1, 2, 1
_MAX_TREE_DEPTH = 32


class _Meta(NamedTuple):
    magic: int
    version: int
    page_size: int
    depth: int
    entry_count: int
    root: int
    transaction: int


class LmdbReader:
    """Validates every tree page and indexes the keys. A corrupt file raises `ValueError`."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.status = os.fstat(self._descriptor)
        self._extents: dict[bytes, tuple[int, int]] = {}
        first = self._read_meta(0)
        self._page_size = first.page_size
        meta = max(first, self._read_meta(first.page_size), key=lambda meta: meta.transaction)
        try:
            if meta.depth:
                self._index_page(meta.root, meta.depth)
        except struct.error:
            raise ValueError("an offset is outside its page") from None
        if len(self._extents) != meta.entry_count:
            raise ValueError("the entry count is wrong")

    def read_value(self, key: bytes) -> bytes | None:
        """Return the value of `key`, or None. This is thread-safe and fork-safe."""
        return self._read_bytes(*self._extents[key]) if key in self._extents else None

    def _read_bytes(self, offset: int, size: int) -> bytes:
        self._validate_extent(offset, size)
        data = os.pread(self._descriptor, size, offset)
        if len(data) != size:
            raise ValueError("the file is truncated")
        return data

    def _validate_extent(self, offset: int, size: int) -> None:
        if offset + size > self.status.st_size:
            raise ValueError("the file is truncated")

    def _read_meta(self, offset: int) -> _Meta:
        meta = _Meta(*_META.unpack(self._read_bytes(offset, _META.size)))
        is_lmdb = (meta.magic, meta.version) == (_MAGIC, _VERSION)
        if not (
            is_lmdb and _META.size <= meta.page_size <= 2**16 and meta.depth <= _MAX_TREE_DEPTH
        ):
            raise ValueError("the header is not that of LMDB 0.9")
        return meta

    def _index_page(self, page_number: int, depth: int) -> None:
        page_offset, header_size = page_number * self._page_size, _PAGE_HEADER.size
        page = self._read_bytes(page_offset, self._page_size)
        number, flags, pointers_end = _PAGE_HEADER.unpack_from(page)
        expected_flag = _BRANCH_PAGE if depth > 1 else _LEAF_PAGE
        if number != page_number or pointers_end <= header_size or not flags & expected_flag:
            raise ValueError(f"page {page_number} is invalid")
        for (node_offset,) in struct.iter_unpack("<H", page[header_size:pointers_end]):
            size, node_flags, key_size = _NODE.unpack_from(page, node_offset)
            if depth > 1:
                self._index_page(size | node_flags << 32, depth - 1)
                continue
            key_end = node_offset + _NODE.size + key_size
            key, offset = page[key_end - key_size : key_end], page_offset + key_end
            if key_end > len(page) or key in self._extents:
                raise ValueError(f"page {page_number} is invalid")
            if node_flags & _OVERFLOW_NODE:
                offset = struct.unpack_from("<Q", page, key_end)[0] * self._page_size + header_size
            self._validate_extent(offset, size)
            self._extents[key] = offset, size
