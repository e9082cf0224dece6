"""The program that runs inside every backend. It uses the standard library only, and pytest where that is installed.

    server      starts once, preloads modules and a pytest session, and forks a supervisor per job; never reads a job
    supervisor  reads one job, writes its files, forks the runner, monitors it, cleans up, responds and exits
    runner      executes the job's command

The host sends these modules' source as its first message, so nothing of the product is mounted or installed.
"""
