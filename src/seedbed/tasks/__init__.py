"""The built-in tasks, with one package per kind of problem. The packages are independent."""
