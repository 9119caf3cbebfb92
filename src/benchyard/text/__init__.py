"""Reading the text files that people save and type: encodings, tables and dates."""
