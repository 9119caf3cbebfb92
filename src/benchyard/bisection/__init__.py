"""Finds the commit that changed a metric.

`evidence` says when interleaved runs surely differ, and `search` decides which commits to measure next. Both are pure.
`step_campaign` makes an ordinary campaign of each step, and reads its results. `api.bisecting` runs those campaigns.
"""
