"""Small YAML documents whose expansion or nesting is too large to load."""


def _nest_aliases(template):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {template.format(f'*a{i}')}\n" for i in range(60))


UNBOUNDED_DOCUMENTS = {
    "exponential": _nest_aliases("[{0}, {0}]"),
    "merge keys": _nest_aliases("{{<<: [{0}, {0}]}}"),
    "recursive": "a: &a [*a]\n",
    "long scalar": f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 100}]\n",
    "deep": "a: " + "[" * 10_000,
}
