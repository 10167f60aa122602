"""Names for the columns of a design matrix, in the user's words."""

from tercet.tables.encoding import DatePart, Encoding, Step
from tercet.tables.schema import Schema


def design_names(encoding: Encoding, schema: Schema) -> list[str]:
    """Name each output. Where several come from one source in one way, they are numbered."""
    names, start = list(schema.names), 0
    uses: dict[str, int] = {}
    for step, source, end in encoding.steps.tolist():
        name, parameters, start = names[source], encoding.parameters[start:end], end
        match step:
            case Step.EQUALS:
                name = f"{name} is {_level(schema, names[source], int(parameters[0]))}"
            case Step.IS_MISSING:
                name = f"{name} is missing"
            case Step.CALENDAR:
                name = f"{DatePart(int(parameters[0])).name.lower().replace('_', ' ')} of {name}"
            case Step.LOOKUP | Step.TERMS if parameters[0] == parameters[0]:
                uses[name] = uses.get(name, 0) + 1
                first = "frequency" if step == Step.LOOKUP else "size"
                kind = "mean target" if step == Step.LOOKUP else "score"
                number = f" {uses[name] - 1}" if uses[name] > 2 else ""
                name = f"{first if uses[name] == 1 else kind + number} of {name}"
            case Step.EMBEDDING:
                uses[name] = uses.get(name, 0) + 1
                name = f"embedding {uses[name]} of {name}"
            case Step.SUM | Step.PRODUCT | Step.RATIO:
                name = f"{name} with {names[int(parameters[0])]}"
        names.append(name)
    return [names[slot] for slot in encoding.outputs]


def _level(schema: Schema, name: str, code: int) -> str:
    levels = schema.columns[schema.names.index(name)].levels if name in schema.names else ()
    return levels[code] if 0 <= code < len(levels) else str(code)
