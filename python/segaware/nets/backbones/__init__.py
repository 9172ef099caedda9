"""Feature extractors. Those with ImageNet weights list them in `PRETRAINED_WEIGHTS`."""
