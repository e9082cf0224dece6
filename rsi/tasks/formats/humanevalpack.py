"""HumanEvalPack's other five languages. Each needs its toolchain and nothing from a package registry."""

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from rsi.sandbox.protocol import Environment, ShellCommand
from rsi.tasks.formats.function_records import NonBlankText, Text
from rsi.tasks.formats.humaneval import HumanEvalRow
from rsi.tasks.task import PanelProgram, SourceSpan, Task, UnsupportedTaskError, Verifier
from rsi.tasks.view import Program, TaskView

DONE = "all checks passed"  # the program under test can also exit with status 0
TIMEOUT_SECONDS = 120  # includes compilation
GO_PACKAGES = ("bytes", "crypto/md5", "fmt", "math", "math/rand", "reflect", "regexp", "sort", "strconv", "strings")
# The tests use one method of the testify library, which would need a download.
GO_ASSERT = """
type asserter struct{ t *testing.T }

var assert asserter

func (asserter) New(t *testing.T) asserter { return asserter{t} }

func (a asserter) Equal(expected, actual interface{}, _ ...interface{}) {
    if !reflect.DeepEqual(expected, actual) {
        a.t.Errorf("expected %#v, got %#v", expected, actual)
    }
}
"""
_THIRD_PARTY = re.compile(r"js-md5|\bboost\b|\bopenssl\b|\brand::|\bRegex\b|\bmd5::")


class HumanEvalPackRow(HumanEvalRow):
    declaration: Text = ""
    buggy_solution: NonBlankText

    def to_task(self) -> Task:
        language = LANGUAGES[self.task_id.partition("/")[0]]
        initial = language.program(self, language.stub)
        reference = language.program(self, self.canonical_solution)
        if library := _THIRD_PARTY.search(reference + self.test):
            raise UnsupportedTaskError(f"it needs the library {library[0].strip(':').lower()}")
        # The published entry point is not always in the program's letter case.
        spellings = re.findall(rf"(?i)\b{re.escape(self.entry_point)}\b", self.declaration)
        entry_point = spellings[0] if spellings and self.entry_point not in spellings else self.entry_point
        tests = language.tests(self)
        buggy = Program(changes={language.file: language.program(self, self.buggy_solution)})
        start = reference.count("\n", 0, reference.rfind(self.canonical_solution))
        end = start + self.canonical_solution.rstrip().count("\n") + 1
        command = f"{language.run} 2>&1 | tee output.txt; grep -q {shlex.quote(language.passed)} output.txt"
        return Task(
            id=self.task_id,
            source=self.task_id.partition("/")[0],
            view=TaskView(
                instruction=f"Implement `{entry_point}` in {language.file} as described.\n\n{initial}",
                environment=Environment(tools=language.tools),
                files={language.file: initial, **language.files},
                language=language.name,
                focus=(language.file,),
                entry_point=entry_point,
                timeout=TIMEOUT_SECONDS,
            ),
            verifier=Verifier(command=ShellCommand(command=command), tests=tests, timeout=TIMEOUT_SECONDS),
            reference=Program(changes={language.file: reference}),
            invalid=(PanelProgram(name="invalid-1", program=buggy, origin="HumanEvalPack"),),
            group=self.group,
            entries=(SourceSpan(path=language.file, start=start, end=end),),
        )


class LanguageConfig(NamedTuple):
    name: str
    file: str
    tools: tuple[str, ...]
    stub: str  # the rest of the function after the prompt
    program: Callable[[HumanEvalPackRow, str], str]
    tests: Callable[[HumanEvalPackRow], dict[str, str]]
    run: str
    passed: str = f"^{DONE}$"  # a line that the output holds only if every check passed
    files: dict[str, str] = {}


def _build_javascript(row: HumanEvalPackRow, body: str) -> str:
    names = dict.fromkeys(re.findall(r"(?m)^(?:const|var|let|function) +(\w+)", row.prompt))
    return f"{row.prompt}{body}\nmodule.exports = {{ {', '.join(names)} }}\n"


def _build_javascript_tests(row: HumanEvalPackRow) -> dict[str, str]:
    # The built-in console.assert only prints.
    strict = "\n;console.assert = (ok) => { if (!ok) throw new Error('assertion failed') }\n"
    return {"verifier.js": f"{strict}{row.test}\n;console.log('\\n{DONE}')\n"}


def _build_java_tests(row: HumanEvalPackRow) -> dict[str, str]:
    imports = "".join(re.findall(r"(?m)^import .*\n", row.prompt))
    main = f'public static void main(String[] a) throws Exception {{ Main.main(a); System.out.println("\\n{DONE}"); }}'
    return {"Main.java": f"{imports}{row.test}\n\nclass Verifier {{ {main} }}\n"}


def _build_cpp(row: HumanEvalPackRow, body: str) -> str:
    """Return the program with `body`, adding the headers that only the declaration has."""
    headers = [line for line in re.findall(r"(?m)^#include.*\n", row.declaration) if line not in row.prompt]
    return "".join(headers) + row.prompt + body


def _build_cpp_tests(row: HumanEvalPackRow) -> dict[str, str]:
    checks = row.test.rstrip().removesuffix("}")
    return {"verifier.cpp": f'#include "solution.cpp"\n#include <stdio.h>\n{checks}\n    puts("\\n{DONE}");\n}}\n'}


def _build_go(code: str, *extra_imports: str) -> str:
    """Return `code` with exactly the imports that it uses and `extra_imports`, since Go rejects unused imports."""
    code = re.sub(r"(?ms)^import \(.*?\)\n+", "", code)
    stripped = re.sub(r'"(?:\\.|[^"\\\n])*"|//.*', "", code)
    used = [name for name in (*GO_PACKAGES, "time") if re.search(rf"(?<![\w.]){name.split('/')[-1]}\.[A-Z]", stripped)]
    return "package solution\n\n" + "".join(f'import "{name}"\n' for name in (*used, *extra_imports)) + "\n" + code


def _build_rust(row: HumanEvalPackRow, body: str) -> str:
    """Return the program with `body`, without the three crates that every prompt imports and few tasks use."""
    return re.sub(r"(?m)^use (rand|regex|md5)\b.*\n", "", row.prompt) + body


LANGUAGES = {
    "JavaScript": LanguageConfig(
        name="javascript",
        file="solution.js",
        tools=("node",),
        stub="  throw new Error('not implemented')\n}\n",
        program=_build_javascript,
        tests=_build_javascript_tests,
        run='cat solution.js "$TEST_DIR/verifier.js" > verifier.js && node verifier.js',
    ),
    "Java": LanguageConfig(
        name="java",
        file="Solution.java",
        tools=("javac", "java"),
        stub="        throw new UnsupportedOperationException();\n    }\n}\n",
        program=lambda row, body: row.prompt + body,
        tests=_build_java_tests,
        run='javac -encoding UTF-8 -d classes Solution.java "$TEST_DIR/Main.java" && java -cp classes Verifier',
    ),
    "CPP": LanguageConfig(
        name="cpp",
        file="solution.cpp",
        tools=("g++",),
        stub='    throw "not implemented";\n}\n',
        program=_build_cpp,
        tests=_build_cpp_tests,
        run='g++ -std=c++17 -w -I. -o verifier "$TEST_DIR/verifier.cpp" && ./verifier',
    ),
    "Go": LanguageConfig(
        name="go",
        file="solution.go",
        tools=("go",),
        stub='    panic("not implemented")\n}\n',
        program=lambda row, body: _build_go(row.prompt + body),
        tests=lambda row: {"verifier_test.go": _build_go(row.test + GO_ASSERT, "testing")},
        run='cp "$TEST_DIR/verifier_test.go" . && CGO_ENABLED=0 go test -vet=off',
        passed="^PASS$",
        files={"go.mod": "module solution\n\ngo 1.18\n"},
    ),
    "Rust": LanguageConfig(
        name="rust",
        file="solution.rs",
        tools=("rustc", "cc"),
        stub="    todo!()\n}\n",
        program=_build_rust,
        tests=lambda row: {"verifier.rs": row.test},
        run='cat solution.rs "$TEST_DIR/verifier.rs" > verifier.rs && rustc --edition 2021 -Awarnings --test '
        "verifier.rs && ./verifier",
        passed="^test result: ok. [1-9]",
    ),
}
