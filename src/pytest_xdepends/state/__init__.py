"""What a test reads and writes in its process, seen without running it.

finder.py is the way in. It asks fixtures.py for the wide fixtures of each test, screen.py whether the
test's code could write anything at all, and only then reader.py, which follows that code.
chance.py finds the values that no test writes, but that differ in each process.
"""
