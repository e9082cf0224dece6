from rsi.environments.dependencies import _filter_index_requirements


def test_filter_index_requirements_keeps_named_packages_and_drops_urls_and_options():
    expected = ["a", "b[x]>=1,<2", "c (>=1.0)", 'd==1; python_version > "3"']
    ignored = ["", "# comment", "-r more.txt", "--index-url file:///index", "./local", "e @ file:///e", "f >= one"]
    lines = [*expected, *ignored, "g==2 --hash=sha256:00", "h  # comment", "i==3 \\"]
    assert _filter_index_requirements(lines) == [*expected, "g==2", "h", "i==3"]
