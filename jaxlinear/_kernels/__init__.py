"""Arrays in, arrays out: the only code that knows about back ends, layouts and meshes."""
