"""Where a metric is read.

`read.py` reads all the metrics of an attempt, each by the key that the campaign gives it:

    regex    regex_matches.py finds the matches, and captures.py the number in each;
             plain_matches.py is a quicker way through long output, helped by wildcard_patterns.py
    json     json_values.py
    column   csv_columns.py
    parser   ../parsers/
    expr     expressions.py

For the first three, `extraction.py` makes numbers of what is found, and `take.py` reduces them to the metric's value.
The metrics of monitors come from `series.py`.
"""
