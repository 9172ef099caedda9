"""The builders of the models in `segaware.nets.registry`."""
