"""Where today's surface breaks a release's snapshot. An addition is no break."""

from support.annotations import includes


def breaks(promised, found):
    """Each break as `PATH: what happened`."""
    return list(_breaks(_with_schemas_in_place(promised), _with_schemas_in_place(found), ""))


def _breaks(promised, found, path):
    key = path.rpartition("/")[2]
    if key != "default" and isinstance(promised, dict) and isinstance(found, dict):
        if "anyOf" in promised or "anyOf" in found:
            yield from _alternative_breaks(_alternatives(promised), _alternatives(found), path)
            return
        if isinstance(found.get("required"), list):
            promised = {"required": []} | promised
        if isinstance(promised.get("required"), list):
            found = {"required": []} | found
        for name, value in promised.items():
            yield from _breaks(value, found[name], f"{path}/{name}") if name in found else [f"{path}/{name}: is gone"]
    elif not _is_kept(promised, found, key, path):
        yield f"{path}: was {promised}, is {found}"


def _is_kept(promised, found, key, path):
    if key == "default" or type(promised) is not type(found):
        return promised == found
    if key == "takes":
        return includes(found, promised)
    if key == "gives":
        return includes(promised, found)
    if key == "required" and isinstance(promised, bool):
        return promised or not found
    if not isinstance(promised, list):
        return promised == found
    if key == "positional":
        return found[: len(promised)] == promised
    if key == "required":
        return set(promised) <= set(found) if _is_response(path) else set(found) <= set(promised)
    if key == "parameters" and _required_names(found) - _required_names(promised):
        return False
    return all(any(not list(_breaks(old, new, f"{path}/*")) for new in found) for old in promised)


def _alternative_breaks(promised, found, path):
    """A request may take more forms than before, and a response fewer."""
    faults = [[list(_breaks(old, new, path)) for new in found] for old in promised]
    for attempts in zip(*faults, strict=True) if _is_response(path) else faults:
        yield from min(attempts, key=len)


def _alternatives(schema):
    shared = {key: value for key, value in schema.items() if key != "anyOf"}
    return [shared | alternative for alternative in schema.get("anyOf", [{}])]


def _is_response(path):
    return "/responses/" in path


def _required_names(parameters):
    return {parameter["name"] for parameter in parameters if parameter.get("required")}


def _with_schemas_in_place(surface):
    """A schema is judged where it is used, since requests and responses may change in opposite directions."""
    components = surface.get("openapi", {}).get("components", {})

    def inlined(value, within=()):
        if isinstance(value, list):
            return [inlined(item, within) for item in value]
        if not isinstance(value, dict):
            return value
        name = value.get("$ref", "").rpartition("/")[2]
        if name and name not in within:
            siblings = {key: item for key, item in value.items() if key != "$ref"}
            return inlined(components["schemas"][name] | siblings, (*within, name))
        return {key: inlined(item, within) for key, item in value.items()}

    if not components:
        return surface
    openapi = surface["openapi"] | {"components": components | {"schemas": list(components["schemas"])}}
    return surface | {"openapi": inlined(openapi)}
