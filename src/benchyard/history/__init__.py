"""Each point's metrics over a results folder's snapshots, or along a parameter, and where they changed.

timeline     every result in the journal, also those that were later replaced
entries      a point's results in order: by snapshot, or by a parameter's value
series       one metric over those entries, with what `analysis.changes` finds in it
conditions   what else changed: commit, host, kernel, image
events       changes that happened together
gate         --fail-if-worse and --accept
notes, chart what the reader must be told; the picture
"""
