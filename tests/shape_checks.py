"""A pytest plugin that checks the package's annotations, shapes included, on every call."""

import beartype
import jaxtyping

# As for mypy, an int is a float.
_typecheck = beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))


def check(function):
    # Configs check their own fields, and the tests need to see their messages.
    return function if function.__module__.endswith(".config") else _typecheck(function)


jaxtyping.install_import_hook("bsn_jax", f"{__name__}.check")
