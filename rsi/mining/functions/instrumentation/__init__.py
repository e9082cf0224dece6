"""The program that the miner runs inside the sandbox. It uses the standard library only.

One job does the work of thousands of runs: the package is imported once, and each program runs in a fork.
`rsi.mining.functions.instrumentation_client` is the host's side.
"""
