"""tercet rollback."""

import shlex
from typing import Annotated

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import say


def command(
    model: shared.ModelFile,
    to: Annotated[str | None, option("Put back this model file instead.", "FILE")] = None,
) -> None:
    """Go back to the model before the last update."""
    from tercet.api.updating import rollback

    done = rollback(model, to=to)
    say(f"{model} is now the model kept as {done.restored}.")
    if done.kept is not None:
        say(f"To undo this: {shlex.join(['tercet', 'rollback', model, '--to', str(done.kept)])}")
