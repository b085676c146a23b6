"""What a test reads and writes in its process, seen without running it.

uses.py is the way in. It asks fixtures.py for the wide fixtures of each test, and interpreter.py to follow
the test's code. That knows the standard library from the tables in stdlib.py, and asks import_time.py
which variables differ in each process. If it fails, names.py stands in.
"""
