"""Arrays in, arrays out: the only code that knows a device or a JAX internal."""
