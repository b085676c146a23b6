"""Services, which are the instances of shared fixtures, from the claim of one to its end.

    fixtures.py   asks for a service, and sets it up or fetches its value
    table.py      knows which worker has each, in the process that reports the run
    hosts.py      calls the fixture's function, in the main thread or in one of its own
    watch.py      owns the children of a setup, and notes its output and its environment variables
    reports.py    adds that output to the reports of tests
    serving.py    `serve`, which starts a server and waits until it is ready

collect/services.py finds the services of each test, and shared.py has the decorator.
"""
