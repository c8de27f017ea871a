"""`python -m jaxlinear bench`: the models beside their peers and the device's own limits."""
