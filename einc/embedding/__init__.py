"""The compiler as a part of another program: what `Lowered.compile`, `Lowered.save` and `einc.load` are made of.

routine     a tensor program with the nesting of its arguments and results: all that no target has shaped
rewriting   a user's own passes over it
saved       its file format
compiled    the callable, which checks `arguments` and hands them to `host`, `device` or `plugin`
overlaps    which of them may share memory, for `jit` too
lending     other kinds of array, for `host` and `device`
native      the program with no Python behind it, as a C function
export      its files for other compilers, with a C `header`

All but `routine` and `overlaps` are imported at their first use.
"""
