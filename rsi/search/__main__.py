import sys

from rsi.cli.main import main

main(["search", *sys.argv[1:]])
