"""What a test reads and writes in its process, seen without running it.

uses.py            is the way in: it gives planning each test's uses of state
seen_uses.py       makes such uses of the effects that were seen
fixtures.py        knows which instance of each wide fixture a test gets
code.py            knows which code is the suite's own, and parses it
protocol.py        reads a test with its fixtures, as pytest would call them
interpreter.py     follows calls, and notes their effects; effects.py says what those are
frames.py          reads the statements and expressions of one function
call_reader.py     reads one call (call.py); standard_calls.py does so for the standard library, by stdlib.py
objects.py         knows what each value holds
varying.py         knows which values differ in each process
names.py           stands in where all that fails

snapshot.py is apart from these. It looks at the live objects while tests run, for runtime/changes.py.
"""
