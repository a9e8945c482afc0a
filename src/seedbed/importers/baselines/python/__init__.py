"""Works out what a Python config describes, from its syntax tree.

The file is never compiled or imported. `evaluator` walks the tree, and its values are only plain
data and the stand-ins in `values`. `operations` lists all that can be done to them, so a file can
reach no Python object, no other file than its helper modules, and no more work than its `Budget`.
"""
