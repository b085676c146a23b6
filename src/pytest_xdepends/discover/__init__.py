"""`--depends-discover`: experiments in, rules out. It drives pytest from outside.

command.py leads the search, inquiry.py explains one failure, and lab.py runs each experiment in a process
that has probe.py loaded.
"""
