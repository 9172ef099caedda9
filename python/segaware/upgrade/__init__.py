"""Upgrades nets and weights of the 2017 segaware fork and of DeepLab v2's Caffe."""

from segaware.upgrade.net_translation import upgrade

__all__ = ["upgrade"]
