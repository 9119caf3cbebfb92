"""The life of a scheduler's jobs, for campaigns, `reserve` and `replay` alike.

`tracker` (pure) and `client` follow jobs by name and id. On top of them, `scaling` (pure) and `scaler` keep as many
jobs in the queue as the waiting runs need. `shapes` says what a job asks for, and `scripts` what it runs.
"""
