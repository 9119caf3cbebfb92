"""Decides what to do next, and does no I/O. `runtime` performs the decisions.

controller   events in, actions out
events       those events and actions
due          whether a run is reused, skipped or made
retries      whether a run is tried again
runs         a run, and the table of a controller's runs
first_runs   the runs of a new campaign, which are made only as they are needed
taken        attempts that jobs have started by themselves
needs/       which runs wait for which, and which results are stale
placement/   which run is next, and on which hosts
sources/     what adds runs and points
resume/      which runs a new controller is given
"""
