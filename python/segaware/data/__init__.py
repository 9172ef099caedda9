"""Data set readers, and the database that training and evaluation read."""

from segaware.data.database import Database
from segaware.data.images import read_image
from segaware.data.label_set import LabelSet
from segaware.data.records import DatabaseInfo, Sample
from segaware.data.writer import write_database

__all__ = ["Database", "DatabaseInfo", "LabelSet", "Sample", "read_image", "write_database"]
