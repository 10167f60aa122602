"""Write core/signatures.jsonl from a kernel cache that one run of the tests has filled."""

import json
import pickle
import pkgutil

from tercet.core.kernel_cache import cache_folder, whole_payload
from tercet.core.signatures import LIST_PATH, described, type_of

lines = set()
for path in cache_folder().glob("tercet.*"):
    name = ":".join(path.name.rpartition("-")[0].rsplit(".", 1))
    pkgutil.resolve_name(name)
    arguments = pickle.loads(whole_payload(path))[3].args
    if "Literal" in repr(arguments):  # a call from another kernel, which brings its own copy
        continue
    descriptions = [described(kind) for kind in arguments]
    assert tuple(map(type_of, descriptions)) == arguments, name
    lines.add(json.dumps([name, *descriptions]) + "\n")
LIST_PATH.write_text("".join(sorted(lines)))
print(f"Listed {len(lines)} signatures in {LIST_PATH}.")
