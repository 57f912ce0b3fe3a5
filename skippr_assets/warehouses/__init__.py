"""Where tables live: one interface, one writer, and a package for each engine."""
