"""Users' own batch scripts. Each scheduler's `ScriptSyntax` reads its directives, and `fitting` applies them."""
