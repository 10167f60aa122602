"""tercet warmup."""

from tercet.cli import options as shared
from tercet.cli.terminal import progress, say
from tercet.core.errors import counted


def command(n_jobs: shared.Jobs = None) -> None:
    """Compile everything ahead, as for a container image."""
    with progress():
        from tercet.api.compiling import warmup

        done = warmup(n_jobs=n_jobs)
    say(f"Compiled {counted(done.n_compiled, 'kernel')}, and found {done.n_cached:,} compiled.")
    say(f"Cache: {done.folder}")
