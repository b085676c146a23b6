"""`--depends-explain`, `--depends-check` and `--depends-discover`. They run pytest from outside, in *trials*.

command.py     reads the options, and runs one of the next two
explaining.py  explains the failures of a record, or one test
discovery.py   tries a suite in the ways that a parallel run could break it; a check does the same
causes.py      finds the cause of one failure
cures.py       words the rules for a cause; rules_file.py saves them
suite.py       knows what the planner makes of the suite under some rules
trials.py      runs trials, and keeps the log of what they have shown
processes.py   starts or forks the processes of one trial, and writes their orders.py
probe.py       runs in those processes, with file_watch.py
"""
