"""What the controller and the agent say to each other, and the files and folders in which they say it.

    orders            to an agent or a batch job
    events            from them
    job_config        how a batch job is set up, and its control log
    worker_messages   between an agent and its own processes
    requests          to a relay, and its `replies`
    notices           what a relay sends unasked
    agent_link        between a relay and an agent
    registry_entries  among the agents on one host
    services          the names under which a task's service shows
    layout            the files of a lease
    program           the agent's code, as it is shipped
    version           which of these stay the same from one release to the next

Making a module of TypedDicts takes milliseconds, so the agent imports those only under TYPE_CHECKING.
"""
