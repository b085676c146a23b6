"""What a test reads and writes in its process, seen without running it.

uses.py is the way in. It asks fixtures.py for the wide fixtures of each test, prefilter.py whether the
test's code could write anything at all, and only then interpreter.py, which follows that code.
per_process_values.py finds the values that no test writes, but that differ in each process.
"""
