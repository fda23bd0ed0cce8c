"""One module a provider: the fields of a request, and how its SDK sends encoded bytes and yields raw events."""
