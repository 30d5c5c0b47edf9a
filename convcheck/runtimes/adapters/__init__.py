"""One file for each toolchain. docs/toolchains.md says what such a file must define.

A worker runs the file under the toolchain's own Python, which may be as old as 3.8 and need not
have convcheck. convcheck reads its constants too, so its toolchain is imported only in functions.
"""
