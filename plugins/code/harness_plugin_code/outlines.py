"""Reads a file of tests into parts that can be compared, whatever its layout and comments."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from harness_plugin_code import project


@dataclass
class Unit:
    """A test, a helper or a constant."""

    head: str
    steps: list[str]
    cases: frozenset[str] = frozenset()  # of a parametrized test
    is_test: bool = False

    def keeps(self, old: "Unit") -> bool:
        """A test may gain cases, assertions anywhere, and other steps at its end. Anything else must be as it was."""
        if self.head != old.head or not self.cases >= old.cases:
            return False
        if not self.is_test:
            return self.steps == old.steps
        left = old.steps[::-1]
        for step in self.steps:
            if left and step == left[-1]:
                left.pop()
            elif (left and not re.match(_ASSERTION, step)) or re.search(_ESCAPE, step):
                return False
        return not left


@dataclass
class Outline:
    """The parts of one file."""

    units: dict[str, Unit] = field(default_factory=dict)
    switches: list[str] = field(default_factory=list)  # what can skip or alter the file's other tests
    class_switches: dict[str, str] = field(default_factory=dict)  # those that reach only one class, each with its name
    global_effects: list[str] = field(default_factory=list)  # what can alter the tests of other files too
    borrowed: set[str] = field(default_factory=set)  # the names that it uses and does not define
    defined: set[str] = field(default_factory=set)  # the names that it defines outside its tests
    imports: dict[str, str] = field(default_factory=dict)  # the module that each name comes from
    frame: list[str] = field(default_factory=list)  # the rest, in order; more may be put between


_ASSERTION = r"(?:assert\b|self\.assert|(?:await )?expect \(|t \. (?:equal|deepEqual|ok|is)\b)(?!.*:=)"
_ESCAPE = r"\b(?:skip|skipTest|xfail|_?exit|Skip|SkipNow) ?\(|\byield\b"
_HOOK = (
    r"pytest_\w+|pytestmark|collect_ignore\w*|__test__|load_tests"
    r"|(?i:(?:set_?up|tear_?down)(?:_?(?:module|class|function|method))?)"
)
_CLASS_HOOK = r"run|__call__|fail\w*|assert[A-Z]\w*"


def outline_of(path: str, text: str) -> Outline | None:
    """`None` if the file is not source code, or does not parse."""
    if path.endswith(".py"):
        try:
            with warnings.catch_warnings(action="ignore"):
                return _PythonReader(ast.parse(text)).outline
        except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python, so compare it as text
            return Outline({"its text": Unit("", text.split(), is_test=True)})
    return _read_braces(path, text) if project.language_of(path) else None


def doctests_in(text: str) -> set[tuple[str, str]]:
    """The examples in a Python file that expect some output, each with that output."""
    found = re.findall(r"(?m)^ *>>> (.*(?:\n *\.\.\. .*)*)((?:\n *(?!>>>|\"{3}|'{3})\S.*)*)", text)
    return {(" ".join(source.split()), " ".join(output.split())) for source, output in found if output}


class _PythonReader:
    def __init__(self, module: ast.Module) -> None:
        self.outline = Outline()
        self._read(module.body, "")
        names = [node for node in ast.walk(module) if isinstance(node, ast.Name)]
        variables = {each.id for each in names if isinstance(each.ctx, ast.Store)} - self.outline.imports.keys()
        used = {each.id for each in names} - variables
        self.outline.defined = {name.partition(".")[0] for name in self.outline.units}
        self.outline.borrowed = used - self.outline.defined

    def _read(self, body: Iterable[ast.stmt], prefix: str) -> None:
        for node in _without_texts(body):
            match node:
                case ast.Import(names) | ast.ImportFrom(names=names):
                    renamed = (each for each in names if each.asname and isinstance(node, ast.ImportFrom))
                    self.outline.units |= {str(each.asname): Unit(each.name, []) for each in renamed}
                    if isinstance(node, ast.ImportFrom):
                        self.outline.imports |= {each.name: node.module or "" for each in names}
                        self.outline.switches += (f"{node.module}.*" for each in names if each.name == "*")
                    else:
                        self.outline.imports |= {each.asname or each.name: each.name for each in names}
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    self._define(prefix, node.name, _function(node))
                case ast.ClassDef():
                    head = [ast.unparse(each) for each in (*node.decorator_list, *node.bases, *node.keywords)]
                    self._define(prefix, node.name, Unit(" ".join(head), []))
                    self._read(node.body, f"{prefix}{node.name}.")
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    is_table = isinstance(value, ast.List) and re.search(r"(?i)cases|examples|params", name)
                    cases = (
                        frozenset(map(ast.unparse, value.elts)) if is_table and isinstance(value, ast.List) else None
                    )
                    self._define(prefix, name, Unit("", [], cases) if cases else Unit(ast.unparse(value), []))
                case ast.If(test, steps) if ast.unparse(test) == "__name__ == '__main__'":
                    self.outline.frame += map(ast.unparse, steps)  # a check may run the file as a script
                case _:
                    self._statement(ast.unparse(node))

    def _define(self, prefix: str, name: str, unit: Unit) -> None:
        self.outline.units[prefix + name] = unit  # as in Python, the last of a name counts
        if re.fullmatch(f"{_HOOK}|{_CLASS_HOOK}" if prefix else _HOOK, name) or "autouse=True" in unit.head:
            self.outline.switches.append(prefix + name)
            if prefix:
                self.outline.class_switches[prefix + name] = prefix.partition(".")[0]

    def _statement(self, code: str) -> None:
        if re.match(r"if (typing\.)?TYPE_CHECKING:|sys\.path\.(insert|append)\(|pass$", code):
            return
        self.outline.frame.append(code)
        self.outline.switches.append(code)
        if re.search(r"(?m)^\s*(?:[\w.]+\.\w+|sys\.modules\[.*\]) = |\bsetattr\(|\b_?exit\(|\)\.start\(\)", code):
            self.outline.global_effects.append(code)


def _without_texts(body: Iterable[ast.stmt]) -> list[ast.stmt]:
    return [node for node in body if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))]


def _function(node: ast.FunctionDef | ast.AsyncFunctionDef) -> Unit:
    head, cases = [type(node).__name__], set[str]()
    for decorator in node.decorator_list:
        match decorator:
            case ast.Call(ast.Attribute(attr="parametrize"), [names, ast.List(values) | ast.Tuple(values)]):
                head.append(ast.unparse(names))
                cases |= {f"{head[-1]} {ast.unparse(value)}" for value in values}
            case _:
                head.append(ast.unparse(decorator))
    head += (each.arg for each in (*node.args.args, *node.args.kwonlyargs))
    head += (ast.unparse(each) for each in (*node.args.defaults, *node.args.kw_defaults) if each)
    steps = [ast.unparse(step) for step in _without_texts(node.body) if not isinstance(step, ast.Pass)]
    return Unit(" ".join(head), steps, frozenset(cases), is_test=node.name.startswith("test"))


# Languages with braces are read as tokens. A string may be left open: failing would take quadratic time.
_TOKEN = r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*"?|{quote}|`[^`]*`?|[\w$]+|\S"""
_TEST_START = (
    r"(?<!\. )(?:\b[xf]?(?:it|test)(?: \. \w+)* \( (?P<js>\"[^\n]*?\") ,|\bfunc (?P<go>Test\w*) \("
    r"|(?:# \[ (?:\w+ : : )?test\b|@ (?:Parameterized)?Test\b|\[ (?:Test|Fact|Theory)\b)"
    r"[^{]{0,400}?\b(?:fn|void|fun|Task) (?P<marked>\w+))"
)
_SWITCH = (
    r"\. (?:skip|skipIf|only|todo)\b|\b[xf](?:describe|it)\b|\breturn\b|\bif\b|\. (?:mock|exit)\b|\bTestMain\b"
    r"|\bskip\b|\bmarkTestSkipped\b"
    r"|# \[ (?:ignore|should_panic)|@ (?:Disabled|Ignore)\b|\[ Ignore\b|\b(?:assert|expect)(?: \. \w+)* = [^=]"
)
_IMPORT = r"(?m)^\s*(?:import\b(?:[^;'\"\n{]|\{[^}]*\})*['\"].*|(?:const|let|var) (?:[^=\n{]|\{[^}]*\})*= *require\(.*)"


def _read_braces(path: str, text: str) -> Outline:
    is_rust = path.endswith(".rs")
    quote = r"'(?:[^'\\\n]|\\.)'" if is_rust else r"'(?:[^'\\\n]|\\.)*'?"
    found = re.findall(_TOKEN.replace("{quote}", quote), re.sub(_IMPORT, "", text))
    words = [f'"{each[1:-1]}"' if each[0] in "'`" else each for each in found if not each.startswith(("//", "/*"))]
    # Brackets inside strings are masked, so that the others can be paired. Formatters add and drop ; and a last comma.
    masked = (re.sub(r"[][(){}]", lambda m: f"\\{ord(m[0])}", each) if each[0] == '"' else each for each in words)
    code = re.sub(r", (?=[])}])", "", " ".join(each for each in masked if each != ";"))
    outline, outside, position = Outline(), [], 0
    for start in re.finditer(_TEST_START, code):
        if start.start() < position:
            continue
        outside.append(code[position : start.start()])
        position = _end_of_test(code, start)
        name = (start["js"] or start["go"] or start["marked"]).strip('"')
        head, _, body = code[start.start() : position].partition("{")
        while name in outline.units:
            name += " (again)"
        steps = re.split(r" (?=assert\b|expect \(|t \. |return\b)", body.rstrip(" })")) if body else []
        unit = Unit(head, [step.rstrip(" })") for step in steps], is_test=True)
        outline.units[name] = unit
    rest = " ".join([*outside, code[position:]])
    # Outside its tests, a Rust file is the program itself.
    outline.switches = re.findall(r"# \[ (?:ignore|should_panic)" if is_rust else _SWITCH, rest)
    outline.switches += re.findall(r"\. only\b|\bfit \(", code)
    outline.switches += re.findall(r"(?m)^//(?:go:build| \+build) .*", text)
    outline.imports = dict(_imports(text))
    outline.borrowed = {*outline.imports}
    outline.defined = {*re.findall(r"\b(?:function|class|const|let|var) ([\w$]+)", rest)}
    outline.frame = [] if is_rust else rest.split()
    if outline.frame and not outline.units:
        outline.units["its helpers"] = Unit("", [])
    return outline


def _imports(text: str) -> Iterator[tuple[str, str]]:
    """Each name that JavaScript imports, with the last part of its module's name."""
    for statement in re.findall(_IMPORT, text):
        if found := re.match(r"""([^'"]*)(?:from|require\()\s*['"](?:node:)?([^'"]*)""", statement):
            module = re.sub(r"(/index)?(\.[cm]?[jt]sx?)?$|/strict$", "", found[2]).rpartition("/")[2].strip(".")
            names = {*re.findall(r"[\w$]+", found[1])} - {"import", "const", "let", "var", "as", "type"}
            yield from ((name, module) for name in names)


def _end_of_test(code: str, start: re.Match[str]) -> int:
    """Where the call closes that a JavaScript test is, or the block that any other is."""
    opening = code.find("(", start.start()) if start["js"] else code.find("{", start.end())
    depth = 0
    for bracket in re.compile(r"[][(){}]").finditer(code, max(opening, start.start())):
        depth += 1 if bracket[0] in "([{" else -1
        if not depth:
            return max(bracket.end(), start.end())
    return len(code)
