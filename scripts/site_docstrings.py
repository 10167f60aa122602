"""A Griffe extension that turns Tercet's plain-text docstrings into Markdown for the manual."""

import inspect
import re

import griffe

_EXAMPLE = re.compile(r"(^>>> .*(?:\n.+)*)", re.MULTILINE)
_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*?) : ", re.MULTILINE)
_CODE_OR_MARKUP = re.compile(r"(`[^`]*`)|([][*<])")


def _escaped(prose):
    """Keep the stars and brackets of a formula from being read as emphasis, links or tags."""
    return _CODE_OR_MARKUP.sub(lambda found: found[1] or f"&#{ord(found[2])};", prose)


def _entry(found):
    names = re.sub(r"\b(?!and\b|or\b)\w+", r"`\g<0>`", found[1])
    return f"\n{names}\n:   "


def _prose(text):
    """Sections such as "Parameters", of lines `name : meaning`, become definition lists."""
    opening, *sections = _HEADING.split(_escaped(text))
    for heading, entries in zip(sections[::2], sections[1::2], strict=True):
        opening += f"\n\n**{heading}**\n{_ENTRY.sub(_entry, entries)}"
    return opening


def _markdown(docstring):
    parts = _EXAMPLE.split(docstring)
    return "".join(
        f"\n```pycon\n{part}\n```\n" if at % 2 else _prose(part) for at, part in enumerate(parts)
    )


def _add_made_functions(parent):
    """Griffe reads the source, where a function that a factory makes looks like any value."""
    for name, attribute in list(parent.members.items()):
        if name[0] == "_" or attribute.is_alias or not attribute.is_attribute:
            continue
        if not isinstance(attribute.value, griffe.ExprCall):
            continue
        if inspect.isfunction(made := getattr(griffe.dynamic_import(parent.path), name, None)):
            parameters = griffe.Parameters(
                *(
                    griffe.Parameter(
                        each.name,
                        kind=griffe.ParameterKind[each.kind.name.lower()],
                        default=None if each.default is each.empty else repr(each.default),
                    )
                    for each in inspect.signature(made).parameters.values()
                )
            )
            parent.set_member(name, griffe.Function(name, parameters=parameters))
            _describe(parent[name], inspect.getdoc(made) or "")


def _describe(member, text):
    member.docstring = griffe.Docstring(_markdown(text), parent=member)


class AsMarkdown(griffe.Extension):
    def on_instance(self, *, obj, **_):
        # An empty docstring keeps a method such as `fit` on the page.
        if obj.docstring or obj.is_function:
            _describe(obj, obj.docstring.value if obj.docstring else "")

    def on_class_members(self, *, cls, **_):
        if "__doc__" in cls.members:  # it is put together as the class is made
            _describe(cls, inspect.getdoc(griffe.dynamic_import(cls.path)))
        if cls.path.startswith("tercet.learners."):
            _add_made_functions(cls)

    def on_module_members(self, *, mod, **_):
        if mod.path.startswith("tercet.metrics."):
            _add_made_functions(mod)
