"""From stored output to statuses, metrics, statistics, charts and exports. It only reads the store.

Each folder imports only those below it:

    report/                     the HTML report, and what a notebook shows
    charts/, export/            pictures; files for other tools
    wording/                    results in sentences
    comparisons/, diagnosis.py  what is better; whether the conditions shaped the figures
    acceptance/                 which hosts and links are at fault
    data/, judge.py             stored results as rows and samples; the status of an attempt
    metrics/                    where a metric is read
    parsers/, changes/          the output of known programs; where a series of numbers changed
    reading/, stats/            files, patterns and numerals; statistics of plain numbers
"""
