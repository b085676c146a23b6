"""`--depends-explain`, `--depends-check` and `--depends-discover`. They drive pytest from outside.

command.py       reads the options, and runs one of the next three
explaining.py    explains the failures of a record, or one test
checking.py      checks a selection
discovery.py     finds the rules of a suite and proves them; old_rules.py reviews those that it has
provoking.py     makes failures happen that a parallel run would show only by chance
causes.py        finds the cause of one failure; search.py finds the few tests that matter
cures.py         words the rules for a cause; rules_file.py saves them
suite.py         knows what the planner makes of the suite and its rules
experiments.py   runs experiments and counts their cost; journal.py remembers them for the next try
processes.py     starts the processes of one experiment, which load probe.py and file_watch.py
leftovers.py     names the files that runs leave behind
"""
