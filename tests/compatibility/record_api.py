"""Writes a Rust module that compiles only while `oomph-runtime` keeps all that it documents today.

    python tests/compatibility/record_api.py > runtime/tensor/tests/released_api/v0_2_0.rs

Run it on the commit of a release, and name the new module in `released_api/main.rs`. It reads
rustdoc's JSON, in the format of Rust 1.95, so it leaves out what is `#[doc(hidden)]`.
"""

import json
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {
    "oomph": "oomph-runtime",
    "oomph_memory": "oomph-memory",
    "oomph_diagnosis": "oomph-diagnosis",
    "oomph_kernels": "oomph-kernels",
}
# How a user names the items of the libraries that the signatures mention.
LIBRARIES = {
    "half": "oomph::half",
    "ndarray": "oomph::ndarray",
    "serde": "serde",
    "serde_core": "serde",
    "serde_json": "serde_json",
}
STD_PRELUDE = """AsRef Box Clone Copy Default Drop Eq ExactSizeIterator Extend Fn FnMut FnOnce From
FromIterator Into IntoIterator Iterator Option Ord PartialEq PartialOrd Result Send Sized String
Sync ToString TryFrom Vec""".split()  # noqa: SIM905
# Of the traits that the compiler implements by itself, programs rely on these.
AUTO_TRAITS = ["Send", "Sync"]
# Stable Rust cannot name the first two, and the last says nothing about how a type can be used.
IGNORED_TRAITS = ["StructuralPartialEq", "TrivialClone", "Drop"]
HEADER = """\
//! All that `oomph-runtime` documented in one release. `tests/compatibility/record_api.py` wrote
//! this file, which must not be edited.
//!
//! Each function stands for the item of its name and has its signature, with `this` for `self`.
//! A type that has no path under `oomph` is left out of a signature.
"""

Json = dict[str, Any]


class Unnameable(Exception):
    """A signature mentions an item that has no path under `oomph`."""


@dataclass
class Item:
    """One entry of rustdoc's index, with the crate in which its ids have their meaning."""

    crate: Json
    data: Json

    @property
    def name(self) -> str:
        return str(self.data["name"])

    @property
    def kind(self) -> str:
        return str(next(iter(self.data["inner"])))

    @property
    def inner(self) -> Any:
        return self.data["inner"][self.kind]

    @property
    def definition(self) -> tuple[str, ...]:
        return tuple(self.crate["paths"][str(self.data["id"])]["path"])

    @property
    def is_exhaustive(self) -> bool:
        return "non_exhaustive" not in self.data["attrs"]

    def children(self, ids: list[int | None]) -> list["Item"]:
        index = self.crate["index"]
        return [Item(self.crate, index[str(id_)]) for id_ in ids if str(id_) in index]


class Surface:
    """Every path under `oomph`, found by following modules and re-exports."""

    def __init__(self, crates: dict[str, Json]) -> None:
        self.crates = crates
        self.names_by_module: dict[str, list[str]] = {}
        self.items: dict[str, Item] = {}
        self.path_of: dict[tuple[str, ...], str] = {}
        runtime = crates["oomph"]
        self.enter(Item(runtime, runtime["index"][str(runtime["root"])]), "oomph")

    def members(self, module: Item) -> Iterator[tuple[str, Item | None]]:
        """A derive has the name of its trait, so a name can come twice."""
        for child in module.children(module.inner["items"]):
            if child.kind != "use":
                yield child.name, child
            elif (target := self.target_of(child)) and child.inner["is_glob"]:
                yield from self.members(target)
            else:
                yield child.inner["name"], target

    def enter(self, module: Item, path: str) -> None:
        members = sorted(self.members(module), key=lambda member: member[0])
        self.names_by_module[path] = sorted({name for name, _ in members})

        # The prelude only repeats items that have another path.
        if path == "oomph::prelude":
            return
        for name, item in members:
            if item is None or item.kind in ("macro", "proc_macro"):
                continue
            if item.kind == "module":
                self.enter(item, f"{path}::{name}")
            elif item.definition not in self.path_of:
                self.path_of[item.definition] = f"{path}::{name}"
                self.items[f"{path}::{name}"] = item

    def target_of(self, use: Item) -> Item | None:
        """The item that is re-exported, unless it is from a crate that is not ours."""
        id_ = str(use.inner["id"])
        if id_ in use.crate["index"]:
            return Item(use.crate, use.crate["index"][id_])
        summary = use.crate["paths"].get(id_)
        if summary is None or summary["path"][0] not in self.crates:
            return None
        crate = self.crates[summary["path"][0]]
        for other_id, other in crate["paths"].items():
            if (other["path"], other["kind"]) == (summary["path"], summary["kind"]):
                return Item(crate, crate["index"][other_id])
        raise LookupError(f"rustdoc has no entry for {summary['path']}")

    def public_path(self, crate: Json, id_: int) -> str:
        summary = crate["paths"].get(str(id_))
        if summary is None:
            raise Unnameable
        definition = tuple(summary["path"])
        library, name = definition[0], definition[-1]
        if definition in self.path_of:
            return self.path_of[definition]
        if library in LIBRARIES:
            return f"{LIBRARIES[library]}::{name}"
        if library not in ("std", "core", "alloc"):
            raise Unnameable
        if name in STD_PRELUDE and definition[1] not in ("fmt", "io"):
            return str(name)
        is_nested = definition[2] in ("atomic", "mpsc")
        return "::".join(["std", *definition[1 : 3 if is_nested else 2], name])


@dataclass
class Printer:
    """Turns rustdoc's types back into Rust."""

    surface: Surface
    crate: Json
    self_type: str = "Self"
    # The lifetime that is written where the source has none.
    elided: str = ""

    def type(self, type_: Json) -> str:
        ((kind, inner),) = type_.items()
        match kind:
            case "primitive":
                return "!" if inner == "never" else str(inner)
            case "generic":
                return self.self_type if inner == "Self" else str(inner)
            case "resolved_path":
                return self.path(inner)
            case "tuple":
                return "(" + "".join(f"{self.type(part)}, " for part in inner) + ")"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "borrowed_ref":
                target = self.type(inner["type"])
                target = f"({target})" if " + " in target else target
                mutable = "mut " if inner["is_mutable"] else ""
                return f"&{inner['lifetime'] or self.elided} {mutable}{target}"
            case "impl_trait":
                return f"impl {self.bounds(inner)}"
            case "dyn_trait":
                parts = [self.path(part["trait"]) for part in inner["traits"]]
                return "dyn " + " + ".join(filter(None, [*parts, inner["lifetime"]]))
            case "qualified_path":
                owner = self.type(inner["self_type"])
                if inner["self_type"].get("generic", "Self") != "Self":
                    return f"{owner}::{inner['name']}"
                return f"<{owner} as {self.path(inner['trait'])}>::{inner['name']}"
            case "function_pointer":
                inputs = [input_type for _, input_type in inner["sig"]["inputs"]]
                return "fn" + self.call(inputs, inner["sig"])
        raise NotImplementedError(kind)

    def call(self, inputs: list[Json], signature: Json) -> str:
        """The `(A, B) -> C` of a closure, whose elided lifetimes are its own."""
        plain = replace(self, elided="")
        result = f" -> {plain.type(signature['output'])}" if signature["output"] else ""
        return f"({', '.join(map(plain.type, inputs))}){result}"

    def path(self, path: Json, *extra_arguments: str) -> str:
        name = self.surface.public_path(self.crate, path["id"])
        arguments = path["args"] or {"angle_bracketed": {"args": [], "constraints": []}}
        if call := arguments.get("parenthesized"):
            return name + self.call(call["inputs"], call)
        parts = [self.argument(argument) for argument in arguments["angle_bracketed"]["args"]]
        for constraint in arguments["angle_bracketed"]["constraints"]:
            binding = constraint["binding"]
            if "equality" in binding:
                parts.append(f"{constraint['name']} = {self.type(binding['equality']['type'])}")
            else:
                parts.append(f"{constraint['name']}: {self.bounds(binding['constraint'])}")
        return name + angled([*parts, *extra_arguments])

    def argument(self, argument: Json) -> str:
        if "type" in argument:
            return self.type(argument["type"])
        if "const" in argument:
            return str(argument["const"]["expr"])
        return self.lifetime(argument["lifetime"])

    def lifetime(self, name: str) -> str:
        return self.elided if name == "'_" and self.elided else name

    def bounds(self, bounds: list[Json]) -> str:
        parts = []
        for bound in bounds:
            if "outlives" in bound:
                parts.append(self.lifetime(bound["outlives"]))
            elif trait := bound.get("trait_bound"):
                lifetimes = angled([parameter["name"] for parameter in trait["generic_params"]])
                prefix = f"for{lifetimes} " if lifetimes else ""
                prefix += "?" if trait["modifier"] == "maybe" else ""
                parts.append(prefix + self.path(trait["trait"]))
        return " + ".join(parts)

    def parameters(self, generics: Json) -> list[str]:
        """The declarations of generic parameters, without those that `impl Trait` stands for."""
        declared = []
        for parameter in generics["params"]:
            name, kind = parameter["name"], parameter["kind"]
            if "const" in kind:
                declared.append(f"const {name}: {self.type(kind['const']['type'])}")
            elif "lifetime" in kind or not kind["type"]["bounds"]:
                declared.append(name)
            elif not kind["type"]["is_synthetic"]:
                declared.append(f"{name}: {self.bounds(kind['type']['bounds'])}")
        return declared

    def clauses(self, generics: Json) -> list[str]:
        clauses = [predicate["bound_predicate"] for predicate in generics["where_predicates"]]
        return [f"{self.type(each['type'])}: {self.bounds(each['bounds'])}" for each in clauses]


def angled(parts: list[str]) -> str:
    lifetimes_first = sorted(parts, key=lambda part: not part.startswith("'"))
    return f"<{', '.join(lifetimes_first)}>" if parts else ""


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def parameter_names(generics: Json) -> list[str]:
    names = [parameter["name"] for parameter in generics["params"]]
    return [name for name in names if not name.startswith("impl ")]


@dataclass
class Scope:
    """The generic parameters and the `where` clauses that an `impl` or a trait gives its items."""

    parameters: list[str]
    clauses: list[str]

    def extended(self, printer: Printer, generics: Json) -> "Scope":
        parameters = self.parameters + printer.parameters(generics)
        return Scope(parameters, self.clauses + printer.clauses(generics))

    def function(self, name: str, inputs: str, result: str, body: str) -> str:
        arrow = f" -> {result}" if result else ""
        where = f" where {', '.join(self.clauses)}" if self.clauses else ""
        return f"fn {name}{angled(self.parameters)}({inputs}){arrow}{where} {{ {body} }}"


EMPTY = Scope([], [])


def nameable(printer: Printer, type_: Json | None) -> str:
    """The type, or nothing if there is none that a user could write."""
    try:
        return printer.type(type_) if type_ else ""
    except Unnameable:
        return ""


def caller(printer: Printer, scope: Scope, function: Item, path: str) -> str:
    """A function of the same signature that calls this one."""
    signature = function.inner["sig"]
    generics = function.inner["generics"]
    scope = scope.extended(printer, generics)
    result = nameable(printer, signature["output"])
    inputs = {}
    for position, (name, type_) in enumerate(signature["inputs"]):
        if name == "self":
            inputs["this"] = printer.type(type_)
        elif name.isidentifier() and name != "_":
            inputs[name] = printer.type(type_)
        else:
            inputs[f"input_{position}"] = printer.type(type_)

    # Only a method may leave out that its result borrows from `self`.
    borrowing = nameable(replace(printer, elided="'this"), signature["output"])
    if inputs.get("this", "").startswith("& ") and "'this" in borrowing:
        inputs["this"] = inputs["this"].replace("&", "&'this", 1)
        scope = Scope(["'this", *scope.parameters], scope.clauses)
        result = borrowing

    named = [name for name in parameter_names(generics) if not name.startswith("'")]
    call = f"{path}{'::' + angled(named) if named else ''}({', '.join(inputs)})"
    if signature["output"] and not result:
        call = f"let _ = {call};"
    declared = ", ".join(f"{name}: {type_}" for name, type_ in inputs.items())
    constness = "const " if function.inner["header"]["is_const"] else ""
    return constness + scope.function(function.name, declared, result, call)


def member(printer: Printer, scope: Scope, item: Item, path: str) -> str:
    """Pins a function or a constant. If a user cannot name its inputs, only its name is pinned."""
    try:
        if item.kind == "function":
            return caller(printer, scope, item, path)
        type_ = replace(printer, elided="'static").type(item.inner["type"])
        return scope.function(item.name.lower(), "", type_, path)
    except Unnameable:
        return scope.function(item.name.lower(), "", "", f"let _ = {path};")


def field_checks(printer: Printer, fields: list[Item]) -> tuple[str, str]:
    """The fields of a pattern, and statements that give each its type."""
    patterns = []
    checks = []
    for field in fields:
        variable = f"field_{field.name}" if field.name.isdigit() else field.name
        patterns.append(f"{field.name}: {variable}" if field.name.isdigit() else variable)
        try:
            checks.append(f"let _: &{printer.type(field.inner)} = {variable};")
        except Unnameable:
            checks.append(f"let _ = {variable};")
    return "".join(f"{pattern}, " for pattern in patterns), " ".join(checks)


def pattern_of(printer: Printer, item: Item, path: str) -> tuple[str, str]:
    """Like `field_checks`, for a struct or a variant. It has `..` only where a user needs one."""
    layout = item.inner["kind"]
    if layout in ("unit", "plain"):
        return (path if item.is_exhaustive else f"{path} {{ .. }}"), ""
    ((kind, inner),) = layout.items()
    ids = inner if kind == "tuple" else inner["fields"]
    has_private = None in ids if kind == "tuple" else inner["has_stripped_fields"]
    fields, checks = field_checks(printer, item.children(ids))
    rest = ".." if has_private or not item.is_exhaustive else ""
    return f"{path} {{ {fields}{rest} }}", checks


def layout_check(printer: Printer, scope: Scope, item: Item, path: str) -> Iterator[str]:
    inputs = f"this: &{printer.self_type}"
    if item.kind == "struct":
        pattern, checks = pattern_of(printer, item, path)
        if not pattern.endswith("{ .. }"):
            yield scope.function("its_fields", inputs, "", f"let {pattern} = this; {checks}")
        return
    arms = []
    for variant in item.children(item.inner["variants"]):
        pattern, checks = pattern_of(printer, variant, f"{path}::{variant.name}")
        arms.append(f"{pattern} => {{ {checks} }}")
    if item.inner["has_stripped_variants"] or not item.is_exhaustive:
        arms.append("_ => {}")
    yield scope.function("its_variants", inputs, "", f"match this {{ {' '.join(arms)} }}")


def is_relied_on(impl: Item) -> bool:
    inner = impl.inner
    name = inner["trait"]["path"].split("::")[-1]
    if inner["is_negative"] or inner["blanket_impl"]:
        return False
    return name in AUTO_TRAITS if inner["is_synthetic"] else name not in IGNORED_TRAITS


def implementation(surface: Surface, impl: Item) -> tuple[str, str]:
    """The two sides of the colon in `implements!`: a type with its generics, and the trait."""
    # The macro can elide no lifetime.
    printer = Printer(surface, impl.crate, elided="'any")
    printer.self_type = printer.type(impl.inner["for"])
    outputs = []
    for item in impl.children(impl.inner["items"]):
        if item.kind == "assoc_type" and (output := nameable(printer, item.inner["type"])):
            outputs.append(f"{item.name} = {output}")
    trait = printer.path(impl.inner["trait"], *outputs)

    scope = EMPTY.extended(printer, impl.inner["generics"])
    parameters = scope.parameters
    if "'any" in printer.self_type + trait:
        parameters = ["'any", *parameters]
    subject = printer.self_type
    if parameters:
        where = f" where [{', '.join(scope.clauses)}]" if scope.clauses else ""
        subject = f"for [{', '.join(parameters)}]{where} {subject}"
    return subject, trait


def trait_checks(surface: Surface, impls: list[Item]) -> Iterator[str]:
    """One `implements!` for all plain traits of a type, and one for each trait with arguments."""
    plain_traits: dict[str, list[str]] = {}
    claims = []
    for impl in filter(is_relied_on, impls):
        try:
            subject, trait = implementation(surface, impl)
        except Unnameable:
            continue
        if "<" in trait:
            claims.append(f"{subject}: {trait}")
        else:
            plain_traits.setdefault(subject, []).append(trait)

    plain = [f"{subject}: {' + '.join(sorted(names))}" for subject, names in plain_traits.items()]
    for claim in plain + sorted(claims):
        # rustfmt leaves the inside of a macro alone.
        tidy = re.sub(r" +", " ", claim).replace(", )", ",)")
        yield "\n".join(textwrap.wrap(f"implements!({tidy});", 88, subsequent_indent=" " * 12))


def type_checks(surface: Surface, item: Item, path: str) -> Iterator[str]:
    generics = item.inner["generics"]
    printer = Printer(surface, item.crate, path + angled(parameter_names(generics)))
    yield from layout_check(printer, EMPTY.extended(printer, generics), item, path)
    impls = item.children(item.inner["impls"])
    for impl in impls:
        if impl.inner["trait"] is None:
            printer = replace(printer, self_type=printer.type(impl.inner["for"]))
            scope = EMPTY.extended(printer, impl.inner["generics"])
            owner = printer.self_type.replace("<", "::<", 1)
            for child in impl.children(impl.inner["items"]):
                yield member(printer, scope, child, f"{owner}::{child.name}")
    yield from trait_checks(surface, [impl for impl in impls if impl.inner["trait"]])


def trait_item_checks(surface: Surface, item: Item, path: str) -> Iterator[str]:
    printer = Printer(surface, item.crate, "This")
    generics = item.inner["generics"]
    trait = path + angled(parameter_names(generics))
    scope = Scope([f"This: {trait}"], []).extended(printer, generics)
    children = item.children(item.inner["items"])
    for child in children:
        if child.kind != "assoc_type":
            yield member(printer, scope, child, f"<This as {trait}>::{child.name}")

    for number, bound in enumerate(item.inner["bounds"], 1):
        try:
            result = f"impl {printer.bounds([bound])}"
        except Unnameable:
            continue
        yield scope.function(f"supertrait_{number}", "this: This", result, "this")
    if item.inner["is_dyn_compatible"] and all(child.kind != "assoc_type" for child in children):
        yield EMPTY.extended(printer, generics).function("as_object", f"_: &dyn {trait}", "", "")

    impls = item.children(item.inner["implementations"])
    yield from trait_checks(surface, [impl for impl in impls if not is_listed_with_type(impl)])


def is_listed_with_type(impl: Item) -> bool:
    """Whether rustdoc also lists an implementation under its type, which is of the same crate."""
    subject = impl.inner["for"].get("resolved_path")
    return subject is not None and str(subject["id"]) in impl.crate["index"]


def checks_of(surface: Surface, item: Item, path: str) -> list[str]:
    printer = Printer(surface, item.crate)
    match item.kind:
        case "struct" | "enum":
            return list(type_checks(surface, item, path))
        case "trait":
            return list(trait_item_checks(surface, item, path))
        case "type_alias":
            aliased = printer.type(item.inner["type"])
            return [EMPTY.function("alias", f"this: {path}", aliased, "this")]
        case "constant":
            return [f"const {item.name}: {printer.type(item.inner['type'])} = {path};"]
    return [member(printer, EMPTY, item, path)]


def program(surface: Surface) -> Iterator[str]:
    yield HEADER
    for module, names in sorted(surface.names_by_module.items()):
        own = [path for path in surface.items if path.rpartition("::")[0] == module]
        yield f"mod in_{module.rpartition('::')[2]} {{"
        yield f"mod names {{ use {module}::{{{', '.join(names)}}}; }}\n"
        for path in own:
            item = surface.items[path]
            checks = "\n".join(checks_of(surface, item, path))
            if item.kind in ("function", "constant"):
                yield checks
            else:
                yield f"mod {snake_case(path.rpartition('::')[2])} {{ {checks} }}\n"
        yield "}\n"


def document(target: Path) -> dict[str, Json]:
    """Runs rustdoc, whose JSON is not yet stable, on the runtime and what it re-exports."""
    flags = {"RUSTC_BOOTSTRAP": "1", "RUSTDOCFLAGS": "-Zunstable-options --output-format json"}
    command = ["cargo", "doc", "--no-deps"]
    command += [f"--package={name}" for name in PACKAGES.values()]
    subprocess.run([*command, "--target-dir", target], cwd=ROOT, env=os.environ | flags, check=True)
    return {crate: json.loads((target / f"doc/{crate}.json").read_text()) for crate in PACKAGES}


if __name__ == "__main__":
    crates = document(ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "rustdoc-json")
    source = "\n".join(program(Surface(crates)))
    rustfmt = ["rustfmt", "--edition", "2024"]
    sys.exit(subprocess.run(rustfmt, input=source, text=True, cwd=ROOT).returncode)
