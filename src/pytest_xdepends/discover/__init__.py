"""`--depends-discover`: experiments in, rules out. It drives pytest from outside.

command.py             reads the options, and says how it ended
discovery.py           leads the search; proof.py is its last part, the parallel runs
order_causes.py        explains a failure by the order of the tests; search.py finds the few that matter
clashes.py             explains it by tests that get in each other's way on different workers
lost_state.py          explains it by a prerequisite's state that stays in another process
known_suite.py         what is known of the suite, and the rules found; rules_file.py words and saves them
experiments.py         small experiments whose results are remembered, and the progress that is shown
subprocess_runner.py   runs each experiment in a process that has probe.py loaded
leftovers.py           names the files that runs leave behind
"""
