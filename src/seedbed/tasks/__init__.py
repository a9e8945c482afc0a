"""One package for each kind of problem. They never import each other."""
