"""Reads the user's git repository, and writes the files of its revisions into folders. It never changes a repository.

`repository` runs git and resolves names. `commit_files` and `work_tree` list a revision's files, and `trees` writes
them.
"""
