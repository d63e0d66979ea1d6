"""Runs: from a request for `execute_code` to the reply that the model reads.

A request passes through these modules, in this order:

    supervisor.py   Owns the live runs, and is where every request comes in.
    resolver.py     Finds the previous run that the request refers to (lookup.py), and acts on decide.py's answer.
    run.py          One run, in a task of its own. state.py has its states.
    execution.py    Prepares and checks the script, and runs it in the sandbox. script_api/ answers the script.
    worker_limit.py Gives an HTTP caller's run one of the workers that all callers share.
    waiter.py       Keeps the request waiting until the run is done or moves to the background.
    reply.py        Turns the outcome into text.

recorder.py writes a run's record, and history.py reads it back.
"""
