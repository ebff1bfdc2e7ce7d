#!/usr/bin/env python3
"""Compares the library's public API with core/api.txt, and refuses foreign types that may not show in it.

Usage: .ci/api.py [--write]

It reads rustdoc's JSON, which is unstable: a shape that it does not know stops it, and never passes unseen.
"""
import difflib
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

Json: TypeAlias = Any

ROOT = Path(__file__).resolve().parent.parent
LISTING = ROOT / "core/api.txt"
FEATURES = "compression,gateway,pkcs,test-util,tokio,watch,yaml"
# Each crate here ties our major version to its own.
ALLOWED = {"handclasp", "std", "core", "alloc", "rustls_pki_types", "mio", "tokio"}
# Each needs an example that runs.
MAIN_TYPES = """
    CertificateSet Connection Diagnostics Engine Event Failure Handshake Hello Hostname Identity KeyPair Port Profile
    Session Signer Verdict config::AcmeConfig config::CertificateConfig config::ClientValidation config::Config
    config::ConfigBuilder config::Limits config::ListenerConfig config::PortConfig config::Source config::Tickets
    gateway::Manifests server::Handler server::Relay server::Server stream::Accept stream::Stream supply::Supplier
    tokio::Accepted tokio::Paused tokio::TlsAcceptor tokio::TlsListener tokio::TlsStream watch::Watcher
""".split()
AUTO_TRAITS = {"Send", "Sync", "Unpin"}


def main() -> None:
    api = Api(rustdoc())
    text = "".join(line + "\n" for line in api.module(api.item(api.doc["root"]), "handclasp"))
    if api.faults:
        sys.exit("\n".join(["These may not show in the public API:", *sorted(api.faults)]))
    if bare := [name for name in MAIN_TYPES if f"handclasp::{name}" not in api.with_example]:
        sys.exit("\n".join(["These need an example that runs:", *bare]))
    if lost := sorted(set(LISTING.read_text().splitlines()) - set(text.splitlines())):
        sys.exit("\n".join(["These are released, so they must stay. Edit a line by hand only to widen it:", *lost]))
    if sys.argv[1:] == ["--write"]:
        LISTING.write_text(text)
    elif text != LISTING.read_text():
        old = LISTING.read_text().splitlines(True)
        sys.stdout.writelines(difflib.unified_diff(old, text.splitlines(True), str(LISTING), "now", n=0))
        sys.exit("The public API has grown. To promise that for ever, run .ci/api.py --write.")


def rustdoc() -> Json:
    # Only rustdoc may see RUSTC_BOOTSTRAP: build scripts watch it, and much would be compiled again.
    env = dict(os.environ, RUSTDOC=f"{ROOT}/.ci/unstable-rustdoc", RUSTDOCFLAGS="-Zunstable-options --output-format json")
    command = ["cargo", "doc", "--locked", "--no-deps", "--package", "handclasp", "--features", FEATURES]
    subprocess.run(command, cwd=ROOT, env=env, check=True)
    return json.loads((ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "doc/handclasp.json").read_text())


def variant(value: Json) -> tuple[str, Json]:
    """The tag and content of an enum, as serde writes one."""
    ((tag, content),) = [(value, None)] if isinstance(value, str) else value.items()
    return tag, content


def joined(before: str, parts: Iterable[str], after: str = "", between: str = ", ") -> str:
    parts = list(parts)
    return before + between.join(parts) + after if parts else ""


class Api:
    def __init__(self, doc: Json) -> None:
        self.doc, self.where = doc, ""
        self.faults: set[str] = set()
        self.with_example: set[str] = set()

    def item(self, id: int) -> Json:
        return self.doc["index"][str(id)]

    def module(self, module: Json, path: str) -> Iterator[str]:
        members = {}
        for item in map(self.item, module["inner"]["module"]["items"]):
            use = item["inner"].get("use")
            is_ours = use and str(use["id"]) in self.doc["index"]
            members[use["name"] if use else item["name"]] = self.item(use["id"]) if is_ours else item
        for name, item in sorted(members.items()):
            yield from self.lines(item, f"{path}::{name}")

    def lines(self, item: Json, path: str) -> Iterator[str]:
        self.where = path
        if "```" in [line for line in (item["docs"] or "").splitlines() if line.startswith("```")][::2]:
            self.with_example.add(path)
        kind, inner = variant(item["inner"])
        grows = "#[non_exhaustive] " if "non_exhaustive" in item["attrs"] else ""
        match kind:
            case "module":
                yield from self.module(item, path)
            case "use":
                yield f"use {inner['source'].lstrip(':')} as {path}"
            case "function":
                yield self.function(inner, path)
            case "constant" | "assoc_const":
                yield f"const {path}: {self.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                value = f" = {self.type(inner['type'])}" if inner["type"] else ""
                yield f"type {path}{joined(': ', self.bounds(inner.get('bounds', [])), '', ' + ')}{value}"
            case "struct_field":
                yield f"field {path}: {self.type(inner)}"
            case "variant":
                yield f"{grows}variant {path}"
                yield from self.fields(inner["kind"], path)
            case "struct" | "enum":
                yield f"{grows}{kind} {path}{self.generics(inner['generics'])}"
                yield from self.fields(inner["kind"], path) if kind == "struct" else self.members(inner["variants"], path)
                yield from self.impls(inner["impls"], path)
            case "trait":
                yield f"trait {path}{self.generics(inner['generics'])}{joined(': ', self.bounds(inner['bounds']), '', ' + ')}"
                for member in sorted(map(self.item, inner["items"]), key=itemgetter("name")):
                    provided = member["inner"].get("function", {}).get("has_body")
                    for line in self.lines(member, f"{path}::{member['name']}"):
                        yield ("provided " if provided else "required ") + line
                blankets = [self.item(id)["inner"]["impl"] for id in inner["implementations"]]
                yield from sorted(self.trait_impl(impl) for impl in blankets if not impl["blanket_impl"])
            case _:
                sys.exit(f"{path}: teach .ci/api.py to list a {kind}")

    def members(self, ids: list[int], path: str) -> Iterator[str]:
        for member in sorted(map(self.item, ids), key=itemgetter("name")):
            yield from self.lines(member, f"{path}::{member['name']}")

    def fields(self, kind: Json, path: str) -> Iterator[str]:
        content = variant(kind)[1] or []
        ids = content["fields"] if isinstance(content, dict) else content
        return self.members([id for id in ids if id is not None], path)

    def impls(self, ids: list[int], path: str) -> list[str]:
        methods: list[str] = []
        traits: list[str] = []
        for impl in (self.item(id)["inner"]["impl"] for id in ids):
            self.where = path
            if not impl["trait"]:
                bounds = self.generics(impl["generics"])
                methods += (line + (bounds and f" in impl{bounds}") for line in self.members(impl["items"], path))
            elif impl["is_synthetic"]:
                if impl["trait"]["path"] in AUTO_TRAITS and not impl["is_negative"]:
                    traits.append(self.trait_impl(impl))
            elif not impl["blanket_impl"] and impl["trait"]["path"] != "StructuralPartialEq":
                traits.append(self.trait_impl(impl))
        return sorted(methods) + sorted(set(traits))

    def trait_impl(self, impl: Json) -> str:
        types = (item for item in map(self.item, impl["items"]) if "assoc_type" in item["inner"])
        types = (f"{item['name']} = {self.type(item['inner']['assoc_type']['type'])}" for item in types)
        head = f"impl{self.generics(impl['generics'])} {self.path(impl['trait'])} for {self.type(impl['for'])}"
        return head + joined(" { ", types, " }")

    def function(self, function: Json, path: str) -> str:
        words = [word for word in ("const", "async", "unsafe") if function["header"][f"is_{word}"]]
        inputs = (("self: " if name == "self" else "") + self.type(type) for name, type in function["sig"]["inputs"])
        head = f"{path}{self.generics(function['generics'])}({', '.join(inputs)})"
        return " ".join([*words, "fn", head]) + self.output(function["sig"]["output"])

    def output(self, type: Json) -> str:
        return f" -> {self.type(type)}" if type else ""

    def generics(self, generics: Json) -> str:
        parts = []
        for param in generics["params"]:
            kind, inner = variant(param["kind"])
            if not inner.get("is_synthetic"):
                default = f" = {self.type(inner['default'])}" if kind == "type" and inner["default"] else ""
                parts.append(param["name"] + joined(": ", self.bounds(inner.get("bounds", [])), "", " + ") + default)
        for predicate in (clause["bound_predicate"] for clause in generics["where_predicates"]):
            parts.append(f"where {self.type(predicate['type'])}: {' + '.join(self.bounds(predicate['bounds']))}")
        return joined("<", parts, ">")

    def bounds(self, bounds: Json) -> Iterator[str]:
        for kind, inner in map(variant, bounds):
            if kind == "trait_bound":
                yield ("?" if inner["modifier"] == "maybe" else "") + self.path(inner["trait"])
            else:
                yield inner if kind == "outlives" else f"use<{', '.join(variant(name)[1] for name in inner)}>"

    def path(self, path: Json) -> str:
        full = self.doc["paths"].get(str(path["id"]), {"path": ["a private module", path["path"]]})["path"]
        if full[0] not in ALLOWED:
            self.faults.add(f"  {'::'.join(full)}, in {self.where}")
        name = full[-1] if full[0] in ("handclasp", "std", "core", "alloc") else f"{full[0]}::{full[-1]}"
        return f"{name}{self.arguments(path['args'])}"

    def arguments(self, arguments: Json) -> str:
        if not arguments:
            return ""
        if call := arguments.get("parenthesized"):
            return f"({', '.join(map(self.type, call['inputs']))}){self.output(call['output'])}"
        angled = arguments["angle_bracketed"]
        parts = [inner if kind == "lifetime" else self.type(inner) for kind, inner in map(variant, angled["args"])]
        parts += (f"{c['name']} = {self.type(c['binding']['equality']['type'])}" for c in angled["constraints"])
        return joined("<", parts, ">")

    def type(self, type: Json) -> str:
        kind, inner = variant(type)
        match kind:
            case "generic" | "primitive":
                return str(inner)
            case "resolved_path":
                return self.path(inner)
            case "borrowed_ref":
                lifetime = inner["lifetime"] + " " if inner["lifetime"] else ""
                return f"&{lifetime}{'mut ' if inner['is_mutable'] else ''}{self.type(inner['type'])}"
            case "function_pointer":
                inputs = ", ".join(self.type(type) for _, type in inner["sig"]["inputs"])
                return f"fn({inputs}){self.output(inner['sig']['output'])}"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "tuple":
                return f"({', '.join(map(self.type, inner))})"
            case "impl_trait":
                return "impl " + " + ".join(self.bounds(inner))
            case "dyn_trait":
                traits = [self.path(bound["trait"]) for bound in inner["traits"]]
                return "dyn " + " + ".join(traits + ([inner["lifetime"]] if inner["lifetime"] else []))
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}"
            case _:
                sys.exit(f"{self.where}: teach .ci/api.py to list a {kind}")


if __name__ == "__main__":
    main()
