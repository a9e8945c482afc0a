"""Calls `MODULE FUNCTION ARGUMENTS` in a process of its own, and prints the result as JSON."""

import importlib
import json
import sys

RESULT = "result "

if __name__ == "__main__":
    module, function, arguments = sys.argv[1:]
    result = getattr(importlib.import_module(f"gpu.{module}"), function)(**json.loads(arguments))
    print(RESULT + json.dumps(result), flush=True)
