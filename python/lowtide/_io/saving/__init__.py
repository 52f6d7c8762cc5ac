"""A save has four stages, each of which hands plain data to the next.

1. collect: finds the tensors in the state, and checks that they can be saved.
2. plan: lists the file's records, with the size of each. C++ lays out a hidden file from the list.
3. stream: writes each record's bytes to the hidden file, through a few MiB of buffers.
4. commit: syncs the hidden file, and renames it over the target.

Only the first stage sees the caller's state, and only the last one changes the target.
"""
