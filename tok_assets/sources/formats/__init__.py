"""One reader for each source format. A reader takes a stream and a `Reading`, and yields batches of documents.

A new format needs a module here, a branch in `reading._read_rows`, its name in `config.Format` and its
extension in `names.py`.
"""
