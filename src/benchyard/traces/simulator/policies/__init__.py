"""The scheduling policies: which job runs next. `names` maps the names of `--policy` to them."""
