from rsi.cli.parameters import JsonTerminal, OutputDirectory, RunDirectory
from rsi.export.release import export_run


def run_command(run_dir: RunDirectory, output_directory: OutputDirectory, terminal: JsonTerminal) -> None:
    release = export_run(run_dir, output_directory)
    content = "the released winner" if release.released else "the initial strategy, since no winner was released"
    label = " It comes from a SIMULATED run." if release.simulated else ""
    readme = output_directory / "README.md"
    guidance = ", ".join(map(str, (*release.instructions, release.skill)))
    lines = [
        f"{release.strategy} holds {content}.{label}",
        f"Its guidance is in {guidance}. Keep {release.lineage.name} beside it.",
        f"{readme} says how to run it.",
    ]
    terminal.print_result(release, "\n".join(lines))
