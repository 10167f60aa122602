"""tercet query."""

from typing import Annotated

import typer

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say, say_table, say_wrapped
from tercet.core.errors import ParameterError


def command(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A BIF file, or a network from tercet.save.")
    ],
    variables: Annotated[
        list[str],
        typer.Argument(metavar="VARIABLE", help="What to ask about. Several give a joint table."),
    ],
    given: Annotated[
        list[str] | None, option("What is known. May be repeated.", "NAME=VALUE")
    ] = None,
    method: Annotated[
        str | None, option("auto, exact, sampling, gibbs or loopy.", "METHOD", "--method")
    ] = None,
    max_megabytes: Annotated[
        float | None, option("The memory for an exact answer. Default: 1000.", "MB")
    ] = None,
    n_samples: Annotated[int | None, option("The draws for a sampled answer.", "COUNT")] = None,
    random_state: Annotated[int | None, option("The seed of those draws.", "SEED")] = None,
    encoding: shared.Encoding = None,
) -> None:
    """Ask a Bayesian network about a variable, given others."""
    options = shared.keywords(locals() | dict.fromkeys(("model", "variables", "given", "encoding")))
    from tercet.api.querying import graphical_model, query

    network = graphical_model(model, encoding)
    known = {str(name).casefold() for name in network.variables and network.names}
    # In `--given a=1 b=2`, the second pair arrives among the variables.
    pairs = [word for word in variables if "=" in word and word.casefold() not in known]
    asked, evidence = [word for word in variables if word not in pairs], dict[str, str]()
    for name, value in (_split(pair, known) for pair in (*(given or ()), *pairs)):
        if evidence.setdefault(name, value) != value:
            raise ParameterError(f"{name!r} is given as both {evidence[name]!r} and {value!r}.")
    with progress(shows_steps=False):
        answer = query(network, asked, given=evidence, **options)
    names = [str(variable.name) for variable in answer.variables]
    condition = ", ".join(f"{name}={value}" for name, value in evidence.items())
    say(f"P({', '.join(names)}{' | ' * bool(condition)}{condition})")
    rows = [
        (*map(str, states if len(names) > 1 else [states]), f"{chance:.6g}")
        for states, chance in zip(answer, answer.probabilities.ravel().tolist(), strict=True)
    ]
    say_table([(*names, "probability"), *rows], n_left=len(names) + 1)
    quality = "Exact" if answer.is_exact else "Approximate"
    say_wrapped(f"{quality}, by {answer.method}. {answer.note}")


def _split(pair: str, known: set[str]) -> tuple[str, str]:
    """Either side may hold an equals sign itself, as in CO2Report=>=7.5."""
    cuts = [at for at, character in enumerate(pair) if character == "="]
    if not cuts:
        raise ParameterError(f"--given takes NAME=VALUE, such as smoke=yes, not {pair!r}.")
    cut = next((at for at in cuts if pair[:at].strip().casefold() in known), cuts[0])
    return pair[:cut].strip(), pair[cut + 1 :].strip()
