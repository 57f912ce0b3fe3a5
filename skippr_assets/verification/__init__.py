"""The checks and the mutation test, each defined once for every warehouse."""
